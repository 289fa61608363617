import type { Log } from "../telemetry/log.ts";
import { backoffMs, pause } from "./backoff.ts";
import type { KubeClient } from "./client.ts";
import { ApiError, errorFields, hasStatus } from "./errors.ts";
import { parseJson, peekVersion } from "./json.ts";
import { list } from "./list.ts";
import { type Query, type Resource, resourceName } from "./resources.ts";
import { type WatchEvent, watch } from "./watch.ts";

interface RawObject {
  metadata: { resourceVersion?: string };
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
  keyOf(item: T): string;
  onChange(before: T | undefined, after: T | undefined): void;
  onState?(): void;
}

/** Versions are etcd revisions. Should one ever not be a number, the later arrival counts as the newer. */
const isNotAfter = (a: Pick<Cached, "resourceVersion">, b: Cached): boolean =>
  Number(a.resourceVersion) <= Number(b.resourceVersion);

/** A cache of one kind, kept current by list and watch. It never gives up. */
export class Informer<Raw extends RawObject, T extends Cached> {
  /** `unavailable`: never listed, because the API is missing or forbidden. It is still tried again. */
  state: "pending" | "unavailable" | "synced" = "pending";
  /** Wall-clock milliseconds when the cache was last known to be current. */
  lastSync = 0;
  /** Whether the last attempt found no such API. */
  missing = false;
  readonly resource: Resource;
  readonly #client: KubeClient;
  readonly #log: Log;
  readonly #options: InformerOptions<Raw, T>;
  #items = new Map<string, T>();
  #position: { version: string; resourceVersion: string } | undefined;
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

  /** Takes an object from the reply to a request, which is usually ahead of the watch. It tells no listener. */
  remember(reply: Buffer): void {
    if (this.#cachedVersionOf(reply)) return;
    const item = this.#options.slim(parseJson(reply));
    const key = this.#options.keyOf(item);
    const cached = this.#items.get(key);
    // An object that is not cached may have been deleted since, and only the watch can tell.
    if (cached && !isNotAfter(item, cached)) this.#items.set(key, item);
  }

  /** Each of restock's writes comes back twice, as a reply and on the watch. Only the first needs parsing. */
  #cachedVersionOf(bytes: Buffer): string | undefined {
    const head = peekVersion(bytes);
    const cached = head && this.#items.get(head.name);
    return cached && isNotAfter(head, cached) ? head.resourceVersion : undefined;
  }

  /** For a caller that has found the cache to be wrong. */
  relist(): void {
    if (!this.#position) return;
    this.#position = undefined;
    this.#attempt.abort();
  }

  async run(stop: AbortSignal): Promise<void> {
    stop.addEventListener("abort", () => this.#attempt.abort());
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

  #onFailure(error: unknown, failures: number): number {
    const name = resourceName(this);
    const wasMissing = this.missing;
    this.missing = hasStatus(error, 404);
    const expired = error instanceof ApiError && error.expired;
    if (expired || this.missing) this.#position = undefined;
    if (this.state === "pending" && hasStatus(error, 403, 404)) this.#setState("unavailable");

    if (this.missing && this.#options.optional) {
      if (!wasMissing) this.#log.info(`the cluster does not serve ${name}; going on without them`);
      return backoffMs(failures, 1000, 30_000);
    }
    const retryMs = Math.round(backoffMs(failures, 100, 5000, error));
    if (expired) this.#log.info({ retryMs }, `the watch of ${name} has expired; listing again`);
    else if (this.missing) this.#log.warn({ retryMs }, `waiting for ${name} to be served: is its CRD installed?`);
    else
      this.#log.warn(
        { ...errorFields(error), retryMs },
        `waiting for ${hasStatus(error, 403) ? "permission on" : "the API server to serve"} ${name}`,
      );
    return retryMs;
  }

  #setState(state: typeof this.state): void {
    if (this.state === state) return;
    this.state = state;
    this.#options.onState?.();
  }

  /** The new list is swapped in whole, so a list that fails halfway never looks like deletions. */
  async #list(signal: AbortSignal): Promise<void> {
    const { resource, query, pageSize, slim, keyOf, onChange } = this.#options;
    const { items, version, resourceVersion } = await list(
      this.#client,
      { resource, query, pageSize, signal },
      (raw: Raw) => {
        const item = slim(raw);
        // Keeping the cached copy of what has not changed stops a relist from doubling the heap.
        const cached = this.#items.get(keyOf(item));
        return cached?.uid === item.uid && cached.resourceVersion === item.resourceVersion ? cached : item;
      },
    );
    const before = this.#items;
    this.#items = new Map();
    for (const item of items) this.#items.set(keyOf(item), item);
    this.#position = { version, resourceVersion };
    this.lastSync = Date.now();
    this.missing = false;
    for (const [key, item] of this.#items) if (before.get(key) !== item) onChange(before.get(key), item);
    for (const [key, item] of before) if (!this.#items.has(key)) onChange(item, undefined);
    this.#log.info({ count: items.length }, `listed ${resourceName(this)}`);
    this.#setState("synced");
  }

  async #watch(signal: AbortSignal): Promise<void> {
    const position = this.#position;
    if (!position) return;
    const { resource, query, watchSeconds = 20 } = this.#options;
    const seconds = Math.round(watchSeconds * (1 + Math.random() / 4));
    const from = performance.now();
    const advance = (resourceVersion = position.resourceVersion) => {
      position.resourceVersion = resourceVersion;
      this.lastSync = Date.now();
    };
    const skip = (line: Buffer) => {
      const known = this.#cachedVersionOf(line);
      if (known) advance(known);
      return known !== undefined;
    };
    await watch<Raw>(this.#client, { resource, query, ...position, seconds, signal, skip }, (event) => {
      this.#apply(event);
      advance(event.object.metadata.resourceVersion);
    });
    if (performance.now() - from > seconds * 500) this.lastSync = Date.now();
  }

  #apply({ type, object }: WatchEvent<Raw>): void {
    if (type === "BOOKMARK") return;
    const { slim, keyOf, onChange } = this.#options;
    const item = slim(object);
    const key = keyOf(item);
    const cached = this.#items.get(key);
    if (type === "DELETED") {
      if (cached && cached.uid !== item.uid && isNotAfter(item, cached)) return;
      if (this.#items.delete(key)) onChange(cached, undefined);
    } else if (!cached || !isNotAfter(item, cached)) {
      this.#items.set(key, item);
      onChange(cached, item);
    }
  }
}
