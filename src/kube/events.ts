import { randomBytes } from "node:crypto";
import PQueue from "p-queue";
import type { KubeClient } from "./client.ts";
import { EVENTS } from "./resources.ts";
import { microTime } from "./time.ts";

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

export interface RecorderOptions {
  readonly instance: string;
  fence(): void;
  /** With no error, the rate limit dropped it. */
  onDropped(error?: unknown): void;
}

class TokenBucket {
  #tokens: number;
  #filledAt = performance.now();

  constructor(
    private readonly burst: number,
    private readonly perSecond: number,
  ) {
    this.#tokens = burst;
  }

  take(): boolean {
    const now = performance.now();
    this.#tokens = Math.min(this.burst, this.#tokens + ((now - this.#filledAt) / 1000) * this.perSecond);
    this.#filledAt = now;
    if (this.#tokens < 1) return false;
    this.#tokens--;
    return true;
  }
}

const MAX_NOTE_BYTES = 1024;
const MAX_BACKLOG = 200;

/** Streaming, the decoder holds back a character that the cut would split. */
const fitNote = (note: string): string =>
  new TextDecoder().decode(Buffer.from(note).subarray(0, MAX_NOTE_BYTES), { stream: true });

/** Sends Events one at a time, beside the real work and never in its way. What exceeds the rate is dropped. */
export class EventRecorder {
  readonly #queue = new PQueue({ concurrency: 1 });
  // Apart, so that the routine Events of a mass repair cannot crowd out a warning.
  readonly #buckets = { Normal: new TokenBucket(20, 2), Warning: new TokenBucket(100, 2) };

  constructor(
    private readonly client: KubeClient,
    private readonly options: RecorderOptions,
  ) {}

  record({ regarding, type, reason, note }: Event): void {
    const { instance, fence, onDropped } = this.options;
    if (this.#queue.size >= MAX_BACKLOG || !this.#buckets[type].take()) {
      onDropped();
      return;
    }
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
    this.#queue
      .add(() => this.client.json({ verb: "create", resource: EVENTS, namespace, body, fence }))
      .catch(onDropped);
  }

  flush(): Promise<void> {
    return this.#queue.onIdle();
  }
}
