import type { V1ListMeta } from "@kubernetes/client-node";
import type { Wire } from "../model/wire.ts";
import type { KubeClient } from "./client.ts";
import { ApiError, hasStatus } from "./errors.ts";
import { isAtMost } from "./resource-version.ts";
import type { Target } from "./resources.ts";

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
  metadata: Wire<V1ListMeta>;
  items?: Raw[] | null;
}

const PAGE_TIMEOUT_MS = 30_000;

async function listVersion<Raw, T>(
  client: KubeClient,
  options: ListOptions,
  version: string,
  slim: (raw: Raw) => T,
): Promise<Listed<T>> {
  const items: T[] = [];
  for (let token: string | undefined; ; ) {
    const later = token && { continue: token, resourceVersion: undefined };
    const query = { ...options.query, limit: String(options.pageSize ?? 100), ...later };
    const page = await client.json<Page<Raw>>({ ...options, verb: "list", version, query, timeoutMs: PAGE_TIMEOUT_MS });
    for (const raw of page.items ?? []) items.push(slim(raw));
    token = page.metadata.continue;
    if (!token) return { items, resourceVersion: page.metadata.resourceVersion ?? "", version };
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
