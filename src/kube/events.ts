import { randomBytes } from "node:crypto";
import PQueue from "p-queue";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import { backoffMs, pause } from "./backoff.ts";
import type { KubeClient } from "./client.ts";
import { ApiError, tolerate } from "./errors.ts";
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
  /** With no error, the rate limit or a full backlog dropped it. */
  onDropped(error?: unknown): void;
}

const MAX_NOTE_BYTES = 1024;
const MAX_ROUTINE = 200;
/** Four for each of 5,000 nodes. With notes of the greatest length, they take about 25 MiB. */
const MAX_WARNINGS = 20_000;
const WARNINGS_PER_SECOND = 50;
/** So that a request which gets no answer does not hold up every other warning. */
const WARNINGS_AT_ONCE = 8;
/** As long as an API server keeps an Event by default. */
const WARNING_LIFE_MS = 3_600_000;

/** An Event with the time at which it happened, and a name that is the same at each attempt to send it. */
interface Stamped extends Event {
  readonly at: number;
  readonly suffix: string;
}

/** Streaming, the decoder holds back a character that the cut would split. */
const fitNote = (note: string): string =>
  new TextDecoder().decode(Buffer.from(note).subarray(0, MAX_NOTE_BYTES), { stream: true });

const stamp = (client: KubeClient, { regarding, type, reason, note }: Event): Stamped => ({
  regarding,
  type,
  reason,
  note: fitNote(note),
  at: client.now(),
  suffix: randomBytes(8).toString("hex"),
});

/** As for a namespace that is being deleted. Another attempt would get the same answer. */
const isRefusal = (error: unknown): boolean => error instanceof ApiError && error.status < 500 && error.status !== 429;

async function create(
  client: KubeClient,
  instance: string,
  { regarding, type, reason, note, at, suffix }: Stamped,
  fence?: () => void,
): Promise<void> {
  const namespace = regarding.namespace ?? "default";
  const body = {
    apiVersion: "events.k8s.io/v1",
    kind: "Event",
    metadata: {
      namespace,
      name: `${regarding.name.slice(0, 200).replace(/[.-]+$/, "")}.${suffix}`,
    },
    eventTime: microTime(at),
    reportingController: "restock.dev/restock",
    reportingInstance: instance.slice(0, 128),
    action: "Reconcile",
    regarding: { apiVersion: "v1", ...regarding },
    type,
    reason,
    note,
  };
  // If it exists, an earlier attempt landed and its reply was lost.
  await client.bytes({ verb: "create", resource: EVENTS, namespace, body, fence }).catch(tolerate(409));
}

export const sendEvent = (client: KubeClient, instance: string, event: Event): Promise<void> =>
  create(client, instance, stamp(client, event));

/**
 * Sends Events beside the real work, and never in its way. A routine one that exceeds the rate is dropped. A warning is
 * given only once, so it waits its turn and is tried again.
 */
export class EventRecorder {
  readonly #routine = new PQueue({ concurrency: 1 });
  readonly #routineRate = new TokenBucket(20, 2);
  readonly #warnings = new Set<Stamped>();
  readonly #warningRate = new TokenBucket(100, WARNINGS_PER_SECOND);
  readonly #senders = new PQueue({ concurrency: WARNINGS_AT_ONCE });

  constructor(
    private readonly client: KubeClient,
    private readonly options: RecorderOptions,
  ) {}

  record(event: Event): void {
    const { onDropped } = this.options;
    if (event.type === "Warning" && this.#warnings.size < MAX_WARNINGS) {
      this.#warnings.add(stamp(this.client, event));
      if (this.#senders.size === 0) void this.#senders.add(() => this.#sendWarnings());
    } else if (event.type === "Normal" && this.#routine.size < MAX_ROUTINE && this.#routineRate.take()) {
      const stamped = stamp(this.client, event);
      this.#routine.add(() => this.#send(stamped)).catch(onDropped);
    } else onDropped();
  }

  async flush(): Promise<void> {
    await Promise.all([this.#routine.onIdle(), this.#senders.onIdle()]);
  }

  #send(event: Stamped): Promise<void> {
    return create(this.client, this.options.instance, event, this.options.fence);
  }

  async #sendWarnings(): Promise<void> {
    let failures = 0;
    // A Set's iterator also visits what is added meanwhile, and skips what another sender has taken.
    for (const warning of this.#warnings) {
      this.#warnings.delete(warning);
      while (!this.#warningRate.take()) await pause(1000 / WARNINGS_PER_SECOND);
      try {
        await this.#send(warning);
        failures = 0;
      } catch (error) {
        if (isRefusal(error) || this.client.now() - warning.at > WARNING_LIFE_MS) {
          this.options.onDropped(error);
          continue;
        }
        await pause(backoffMs(++failures, 100, 5000, error));
        // To the back, so that one which keeps failing stops no other.
        this.#warnings.add(warning);
      }
    }
  }
}
