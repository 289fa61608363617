import { setImmediate } from "node:timers/promises";
import PQueue from "p-queue";
import { backoffMs, pause } from "../../kube/backoff.ts";
import { hasStatus } from "../../kube/errors.ts";

/** `bulk`: one of many, as after a policy change. `urgent`: a strip, which races the kubelet. */
export const PRIORITY = { bulk: 0, single: 1, urgent: 2 } as const;
export type Priority = (typeof PRIORITY)[keyof typeof PRIORITY];

/** Why a node is planned. */
export type Trigger =
  | "node-changed"
  | "pods-or-slices-changed"
  | "queued-pods-changed"
  | "policy-changed"
  | "cache-changed"
  | "became-leader"
  | "gate-budget-changed"
  | "recovery-changed"
  | "deadline"
  | "retry";

/** Times are on the monotonic clock. */
export interface Job {
  readonly key: string;
  readonly priority: Priority;
  /** All that asked for this run. */
  readonly triggers: readonly Trigger[];
  readonly firstAddedAt: number;
  readonly lastAddedAt: number;
}

export interface QueueOptions {
  readonly concurrency: number;
  work(job: Job): Promise<void>;
  onAdd(): void;
  onRetry(key: string, error: unknown, failures: number): void;
}

const MAX_TIMER_MS = 2 ** 31 - 1;
/** How long bulk work gives way to a strip. By then the race with the kubelet is over. */
const GIVE_WAY_MS = 1000;

/** One entry per key, and one run of a key at a time. A failed key comes back with backoff. */
export class KeyedQueue {
  readonly #options: QueueOptions;
  readonly #normal: PQueue;
  /** Bulk work gives way to a strip here, before it takes a slot of `#normal` that a single repair could use. */
  readonly #bulk: PQueue;
  /** Its own slots, so that a strip waits for no request that is already under way. */
  readonly #urgent: PQueue;
  /** One for each strip that bulk work gives way to. A strip that hangs leaves after `GIVE_WAY_MS`. */
  readonly #races = new Set<Promise<unknown>>();
  readonly #waiting = new Map<string, Job>();
  readonly #running = new Set<string>();
  readonly #failures = new Map<string, number>();
  readonly #timers = new Map<string, NodeJS.Timeout>();

  constructor(options: QueueOptions) {
    this.#options = options;
    this.#normal = new PQueue({ concurrency: options.concurrency });
    this.#bulk = new PQueue({ concurrency: options.concurrency });
    this.#urgent = new PQueue({ concurrency: options.concurrency });
  }

  get depth(): number {
    return this.#waiting.size;
  }

  add(key: string, priority: Priority, trigger: Trigger, firstAddedAt = performance.now()): void {
    const queued = this.#waiting.get(key);
    const isRaised = !queued || priority > queued.priority;
    this.#waiting.set(key, {
      key,
      priority: isRaised ? priority : queued.priority,
      triggers: [...new Set(queued?.triggers).add(trigger)],
      firstAddedAt: Math.min(firstAddedAt, queued?.firstAddedAt ?? Infinity),
      lastAddedAt: performance.now(),
    });
    if (!queued) this.#options.onAdd();
    // The task of a key that is raised stays behind, and finds nothing to do.
    if (isRaised && !this.#running.has(key)) this.#schedule(key, priority);
  }

  /** Adds the key later, for a deadline or to try a failed job again. A key has one timer, which each run of it cancels. */
  addAfter(key: string, delayMs: number, failed?: Job): void {
    this.#cancelTimer(key);
    const fire = () => {
      this.#timers.delete(key);
      if (failed) this.add(key, failed.priority, "retry", failed.firstAddedAt);
      else this.add(key, PRIORITY.single, "deadline");
    };
    this.#timers.set(key, setTimeout(fire, Math.min(delayMs, MAX_TIMER_MS)));
  }

  /** For a run that has read its inputs again since it began: what was added before that needs no run of its own. */
  dropAddedBefore(key: string, addedBefore: number): void {
    if ((this.#waiting.get(key)?.lastAddedAt ?? Infinity) < addedBefore) this.#waiting.delete(key);
  }

  /** For a run that has dealt with this trigger. The key runs again only if something else has asked for that. */
  dropTrigger(key: string, trigger: Trigger): void {
    if (this.#waiting.get(key)?.triggers.every((each) => each === trigger)) this.#waiting.delete(key);
  }

  isRunning(key: string): boolean {
    return this.#running.has(key);
  }

  /** Drops all that has not begun. */
  clear(): void {
    // Not `#normal`, whose tasks those of `#bulk` wait for. They stay behind, and find nothing to do.
    this.#bulk.clear();
    this.#urgent.clear();
    this.#waiting.clear();
    this.#failures.clear();
    for (const key of this.#timers.keys()) this.#cancelTimer(key);
  }

  async idle(): Promise<void> {
    await Promise.all([this.#bulk, this.#normal, this.#urgent].map((lane) => lane.onIdle()));
  }

  #cancelTimer(key: string): void {
    clearTimeout(this.#timers.get(key));
    this.#timers.delete(key);
  }

  #schedule(key: string, priority: Priority): void {
    const lane = priority === PRIORITY.urgent ? this.#urgent : this.#normal;
    const enter = () => lane.add(() => this.#run(key), { priority });
    const run = (priority === PRIORITY.bulk ? this.#bulk.add(() => this.#giveWay().then(enter)) : enter()).catch(
      (error) => this.#options.onRetry(key, error, 0),
    );
    if (priority !== PRIORITY.urgent) return;
    const race: Promise<unknown> = Promise.race([run, pause(GIVE_WAY_MS)]).then(() => this.#races.delete(race));
    this.#races.add(race);
  }

  async #giveWay(): Promise<void> {
    // Or thousands of idle runs would starve the sockets.
    await setImmediate();
    // An API server that is busy with bulk work is slow to take a strip, and to show it to the kubelet.
    await Promise.all(this.#races);
  }

  async #run(key: string): Promise<void> {
    // Yielding lets the caller finish its own update.
    await undefined;
    const job = this.#waiting.get(key);
    if (!job || this.#running.has(key)) return;
    this.#waiting.delete(key);
    this.#running.add(key);
    this.#cancelTimer(key);
    try {
      await this.#options.work(job);
      this.#failures.delete(key);
    } catch (error) {
      const failures = (this.#failures.get(key) ?? 0) + 1;
      this.#failures.set(key, failures);
      this.addAfter(key, backoffMs(failures, 50, hasStatus(error, 409) ? 500 : 10_000, error), job);
      this.#options.onRetry(key, error, failures);
    } finally {
      this.#running.delete(key);
      const again = this.#waiting.get(key);
      if (again) this.#schedule(key, again.priority);
    }
  }
}
