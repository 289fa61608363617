import { setImmediate } from "node:timers/promises";
import type { KubeClient } from "./client.ts";
import { ApiError, hasStatus } from "./errors.ts";
import { parseJson, peekContinue, withoutManagedFields } from "./json.ts";
import { isAtMost } from "./resource-version.ts";
import { PODS, type Target } from "./resources.ts";

export interface ListOptions extends Target {
  readonly pageSize?: number;
  readonly signal?: AbortSignal | undefined;
}

export interface Listed<T> {
  readonly items: T[];
  readonly resourceVersion: string;
  /** The API version that answered. */
  readonly version: string;
}

interface Page<Raw> {
  metadata: { resourceVersion?: string; continue?: string };
  items?: Raw[] | null;
}

const PAGE_TIMEOUT_MS = 30_000;

async function listVersion<Raw, T>(
  client: KubeClient,
  options: ListOptions,
  version: string,
  slim: (raw: Raw) => T,
): Promise<Listed<T>> {
  const fetchPage = (token?: string) => {
    const query = { ...options.query, limit: String(options.pageSize ?? 100), continue: token };
    return client.bytes({ ...options, verb: "list", version, query, timeoutMs: PAGE_TIMEOUT_MS });
  };
  const items: T[] = [];
  for (let fetching = fetchPage(); ; ) {
    const bytes = await fetching;
    // The server prepares the next page while this one is parsed, if the request is given a turn to leave.
    const token = peekContinue(bytes);
    const early = token === undefined ? undefined : fetchPage(token);
    const earlyEnded = early?.catch(() => {});
    await setImmediate();
    try {
      const { metadata, items: page } = parseJson<Page<Raw>>(
        options.resource === PODS ? withoutManagedFields(bytes) : bytes,
      );
      for (const raw of page ?? []) items.push(slim(raw));
      if (!metadata.continue) return { items, resourceVersion: metadata.resourceVersion ?? "", version };
      fetching = early ?? fetchPage(metadata.continue);
    } catch (error) {
      // Or the next attempt would run beside that request, and take no notice of a Retry-After that it gets.
      await earlyEnded;
      throw error;
    }
  }
}

/** One consistent snapshot, page by page, of which only the slim form is held. It is whole or it is an error. */
export async function list<Raw, T>(
  client: KubeClient,
  options: ListOptions,
  slim: (raw: Raw) => T,
): Promise<Listed<T>> {
  let [version, ...older] = options.resource.versions;
  for (let restarts = 0; ; ) {
    try {
      return await listVersion(client, options, version, slim);
    } catch (error) {
      if (hasStatus(error, 404) && older[0] !== undefined) [version, ...older] = [older[0], ...older.slice(1)];
      else if (!(error instanceof ApiError && error.expired && restarts++ < 2)) throw error;
    }
  }
}

/** Whether the cluster has yet to reach this resource version. It costs a page of one item. */
export async function isInTheFuture(
  client: KubeClient,
  options: ListOptions,
  resourceVersion: string,
): Promise<boolean> {
  const { metadata } = await client.json<Page<unknown>>({ ...options, verb: "list", query: { limit: "1" } });
  const current = metadata.resourceVersion ?? "";
  return current !== resourceVersion && isAtMost(current, resourceVersion);
}
