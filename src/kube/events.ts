import { randomBytes } from "node:crypto";
import PQueue from "p-queue";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import type { KubeClient } from "./client.ts";
import { EVENTS } from "./resources.ts";
import { microTime } from "./time.ts";
import { TokenBucket } from "./token-bucket.ts";

export interface Event {
  readonly regarding: {
    readonly kind: "Node" | "Pod";
    readonly namespace?: string;
    readonly name: string;
    readonly uid: string;
  };
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly note: string;
}

export const aboutPod = ({ namespace, name, uid }: Pod): Event["regarding"] => ({ kind: "Pod", namespace, name, uid });

export const aboutNode = ({ name, uid }: Node): Event["regarding"] => ({ kind: "Node", name, uid });

export interface RecorderOptions {
  readonly instance: string;
  fence(): void;
  /** With no error, the rate limit dropped it. */
  onDropped(error?: unknown): void;
}

const MAX_NOTE_BYTES = 1024;
const MAX_BACKLOG = 200;

/** Streaming, the decoder holds back a character that the cut would split. */
const fitNote = (note: string): string =>
  new TextDecoder().decode(Buffer.from(note).subarray(0, MAX_NOTE_BYTES), { stream: true });

export async function sendEvent(
  client: KubeClient,
  instance: string,
  { regarding, type, reason, note }: Event,
  fence?: () => void,
): Promise<void> {
  const namespace = regarding.namespace ?? "default";
  const body = {
    apiVersion: "events.k8s.io/v1",
    kind: "Event",
    metadata: {
      namespace,
      name: `${regarding.name.slice(0, 200).replace(/[.-]+$/, "")}.${randomBytes(8).toString("hex")}`,
    },
    eventTime: microTime(Date.now()),
    reportingController: "restock.dev/restock",
    reportingInstance: instance.slice(0, 128),
    action: "Reconcile",
    regarding: { apiVersion: "v1", ...regarding },
    type,
    reason,
    note: fitNote(note),
  };
  await client.bytes({ verb: "create", resource: EVENTS, namespace, body, fence });
}

/** Sends Events one at a time, beside the real work and never in its way. What exceeds the rate is dropped. */
export class EventRecorder {
  readonly #queue = new PQueue({ concurrency: 1 });
  // Apart, so that the routine Events of a mass repair cannot crowd out a warning.
  readonly #buckets = { Normal: new TokenBucket(20, 2), Warning: new TokenBucket(100, 2) };

  constructor(
    private readonly client: KubeClient,
    private readonly options: RecorderOptions,
  ) {}

  record(event: Event): void {
    const { instance, fence, onDropped } = this.options;
    if (this.#queue.size >= MAX_BACKLOG || !this.#buckets[event.type].take()) {
      onDropped();
      return;
    }
    this.#queue.add(() => sendEvent(this.client, instance, event, fence)).catch(onDropped);
  }

  flush(): Promise<void> {
    return this.#queue.onIdle();
  }
}
