import { isDeepStrictEqual } from "node:util";
import type { V1ObjectMeta } from "@kubernetes/client-node";
import type { Wire } from "../model/wire.ts";
import type { Log } from "../telemetry/log.ts";
import { backoffMs, pause } from "./backoff.ts";
import type { KubeClient } from "./client.ts";
import { ApiError, errorFields, hasStatus } from "./errors.ts";
import { isInTheFuture, list } from "./list.ts";
import { isAtMost } from "./resource-version.ts";
import { type Query, type Resource, resourceName } from "./resources.ts";
import { type WatchEvent, watch } from "./watch.ts";

export interface RawObject {
  metadata: Wire<V1ObjectMeta>;
}

export interface Cached {
  readonly uid: string;
  readonly resourceVersion: string;
}

export interface InformerOptions<Raw, T> {
  readonly resource: Resource;
  readonly query?: Query;
  readonly pageSize?: number;
  readonly watchSeconds?: number;
  /** A cluster may well lack this API, which is then no cause for alarm. */
  readonly optional?: boolean;
  slim(raw: Raw): T;
  /** The UID, unless given. */
  readonly keyBy?: "name";
  onChange(before: T | undefined, after: T | undefined): void;
  onState?(): void;
}

const isNotAfter = ({ metadata }: RawObject, cached: Cached): boolean =>
  isAtMost(metadata.resourceVersion ?? "", cached.resourceVersion);

const STALE_AFTER_MS = 60_000;
/** The first watch after a failure is short: its orderly end shows that the cache has caught up. */
const CATCH_UP_SECONDS = 2;

/** A cache of one kind, kept current by list and watch. It never gives up. */
export class Informer<Raw extends RawObject, T extends Cached> {
  /** `unavailable`: the API is missing, or was forbidden from the start. It is still tried again. */
  state: "pending" | "unavailable" | "synced" = "pending";
  /** When the cache was last known to be current, by the API server's clock. */
  lastSync = 0;
  /** Whether the last attempt found no such API. */
  missing = false;
  readonly resource: Resource;
  readonly #client: KubeClient;
  readonly #log: Log;
  readonly #options: InformerOptions<Raw, T>;
  #items = new Map<string, T>();
  #position: { version: string; resourceVersion: string } | undefined;
  /** The last attempt failed, and none since has shown that nothing was missed. */
  #interrupted = false;
  #stale = false;
  #staleTimer: NodeJS.Timeout | undefined;
  #attempt = new AbortController();

  constructor(client: KubeClient, log: Log, options: InformerOptions<Raw, T>) {
    this.#client = client;
    this.#log = log.child({ kind: options.resource.kind });
    this.#options = options;
    this.resource = options.resource;
  }

  get items(): ReadonlyMap<string, T> {
    return this.#items;
  }

  /** It has not been known to be current for a minute, or has been trying to list for that long. */
  get isStale(): boolean {
    return this.#stale;
  }

  get isOnFirstList(): boolean {
    return this.state === "pending" && !this.#interrupted;
  }

  get isCurrent(): boolean {
    return this.state === "synced" && !this.#interrupted && !this.#stale;
  }

  /** Whether the watch has delivered all that was written up to this version. */
  hasReached(resourceVersion: string): boolean {
    const position = this.#position?.resourceVersion;
    return position !== undefined && (position === resourceVersion || !isAtMost(position, resourceVersion));
  }

  /** Takes an object from the reply to a request, which is usually ahead of the watch. It tells no listener. */
  remember(reply: Raw): T {
    const key = this.#keyOf(reply);
    const cached = this.#items.get(key);
    if (cached && cached.resourceVersion === reply.metadata.resourceVersion) return cached;
    const item = this.#options.slim(reply);
    // An object that is not cached may have been deleted since, and only the watch can tell.
    if (cached && !isNotAfter(reply, cached)) this.#items.set(key, item);
    return item;
  }

  /** For a caller that has found the cache to be wrong. */
  relist(): void {
    if (!this.#position) return;
    this.#position = undefined;
    this.#attempt.abort();
  }

  /** For a caller that has found the API gone. */
  noteMissing(error: unknown): void {
    this.relist();
    this.#onFailure(error, 1);
  }

  async run(stop: AbortSignal): Promise<void> {
    stop.addEventListener("abort", () => this.#attempt.abort());
    this.#staleTimer = setTimeout(() => stop.aborted || this.#onStale(), STALE_AFTER_MS).unref();
    for (let failures = 0; !stop.aborted; ) {
      this.#attempt = new AbortController();
      const { signal } = this.#attempt;
      let watchedFrom = Infinity;
      try {
        if (!this.#position) await this.#list(signal);
        watchedFrom = performance.now();
        await this.#watch(signal);
        // A watch that is closed at once, each time, must not become a busy loop.
        if (performance.now() - watchedFrom > 900) failures = 0;
        else await pause(backoffMs(++failures, 100, 5000), signal);
      } catch (error) {
        if (signal.aborted) continue;
        failures = performance.now() - watchedFrom > 900 ? 1 : failures + 1;
        await pause(this.#onFailure(error, failures), signal);
      }
    }
  }

  #keyOf({ metadata }: Raw): string {
    return metadata[this.#options.keyBy ?? "uid"] ?? "";
  }

  #onFailure(error: unknown, failures: number): number {
    const name = resourceName(this);
    const { missing: wasMissing, isOnFirstList: wasOnFirstList, state: stateBefore } = this;
    this.missing = hasStatus(error, 404);
    const expired = error instanceof ApiError && error.expired;
    // While the API server is away its etcd may be restored, and then the same versions stand for other changes.
    const isAway = failures > 1 && !(error instanceof ApiError && error.status < 500);
    if (expired || this.missing || isAway) this.#position = undefined;
    this.#interrupted = true;
    if (this.missing || (this.state === "pending" && hasStatus(error, 403))) this.state = "unavailable";
    if (wasOnFirstList || this.state !== stateBefore || (this.missing && !wasMissing)) this.#options.onState?.();

    if (this.missing && this.#options.optional) {
      if (!wasMissing) this.#log.info(`the cluster has no API for ${name}; going on without them`);
      return backoffMs(failures, 1000, 30_000);
    }
    const retryMs = Math.round(backoffMs(failures, 100, 5000, error));
    if (expired) this.#log.info({ retryMs }, `the watch of ${name} has expired; listing again`);
    else if (this.missing && !wasMissing)
      this.#log.warn(
        `the cluster has no API for ${name}: is the CRD installed? Until it is, restock removes nothing from nodes`,
      );
    else if (!this.missing)
      this.#log.warn(
        { ...errorFields(error), retryMs },
        `waiting for ${hasStatus(error, 403) ? "permission to read" : "the API server to send"} ${name}`,
      );
    return retryMs;
  }

  #onStale(): void {
    if (this.missing || (this.#options.optional && this.state === "unavailable")) return;
    this.#stale = true;
    this.#log.warn(
      `no updates about ${resourceName(this)} for a minute; until they resume, restock lowers no value and calls no node safe on old data`,
    );
    this.#options.onState?.();
  }

  #synced(): void {
    this.lastSync = this.#client.now();
    this.#staleTimer?.refresh();
  }

  #caughtUp(): void {
    const wasCurrent = this.isCurrent;
    this.#synced();
    this.#interrupted = false;
    this.#stale = false;
    this.state = "synced";
    if (!wasCurrent) this.#options.onState?.();
  }

  /** The new list is swapped in whole, so a list that fails halfway never looks like deletions. */
  async #list(signal: AbortSignal): Promise<void> {
    const { resource, query, pageSize, slim, onChange } = this.#options;
    const { items, version, resourceVersion } = await list(
      this.#client,
      { resource, query, pageSize, signal },
      (raw: Raw) => {
        const item = slim(raw);
        // Keeping the cached copy of what has not changed stops a relist from doubling the heap.
        const cached = this.#items.get(this.#keyOf(raw));
        return [this.#keyOf(raw), cached && isDeepStrictEqual(cached, item) ? cached : item] as const;
      },
    );
    const before = this.#items;
    this.#items = new Map(items);
    this.#position = { version, resourceVersion };
    this.missing = false;
    for (const [key, item] of this.#items) if (before.get(key) !== item) onChange(before.get(key), item);
    for (const [key, item] of before) if (!this.#items.has(key)) onChange(item, undefined);
    this.#log.info({ count: items.length }, `listed ${resourceName(this)}`);
    this.#caughtUp();
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const position = this.#position;
    if (!position) return;
    const { resource, query, watchSeconds = 20 } = this.#options;
    const seconds = this.isCurrent ? Math.round(watchSeconds * (1 + Math.random() / 4)) : CATCH_UP_SECONDS;
    const from = performance.now();
    let isSilent = true;
    await watch<Raw>(this.#client, { resource, query, ...position, seconds, signal }, (event) => {
      this.#apply(event);
      position.resourceVersion = event.object.metadata.resourceVersion ?? position.resourceVersion;
      isSilent = false;
      this.#synced();
    });
    if (performance.now() - from < seconds * 500) return;
    // A watch from a version that a restored etcd has not reached yet is accepted, and says nothing.
    if (
      isSilent &&
      (await isInTheFuture(this.#client, { resource, signal, version: position.version }, position.resourceVersion))
    ) {
      this.#log.warn(
        `the API server's ${resourceName(this)} are older than restock's copy, as after a restore of etcd; listing again`,
      );
      this.relist();
    } else this.#caughtUp();
  }

  #apply({ type, object }: WatchEvent<Raw>): void {
    if (type === "BOOKMARK") return;
    const { slim, onChange } = this.#options;
    const key = this.#keyOf(object);
    const cached = this.#items.get(key);
    if (type === "DELETED") {
      if (cached && cached.uid !== object.metadata.uid && isNotAfter(object, cached)) return;
      if (this.#items.delete(key)) onChange(cached, undefined);
    } else if (!cached || !isNotAfter(object, cached)) {
      const item = slim(object);
      this.#items.set(key, item);
      onChange(cached, item);
    }
  }
}
