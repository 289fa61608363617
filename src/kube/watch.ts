import type { KubeClient } from "./client.ts";
import { ApiError, type Status } from "./errors.ts";
import { parseJson } from "./json.ts";
import { resourceName, type Target } from "./resources.ts";

export interface WatchEvent<Raw> {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK";
  readonly object: Raw;
}

export interface WatchOptions extends Target {
  readonly resourceVersion: string;
  /** The server ends the watch after this long, so any longer silence means that the connection is dead. */
  readonly seconds: number;
  readonly signal: AbortSignal;
}

const NEWLINE = 10;

/** One watch request. It returns when the server ends it in good order, and throws otherwise. */
export async function watch<Raw>(
  client: KubeClient,
  options: WatchOptions,
  onEvent: (event: WatchEvent<Raw>) => void,
): Promise<void> {
  const { resourceVersion, seconds } = options;
  const query = {
    ...options.query,
    watch: "true",
    allowWatchBookmarks: "true",
    resourceVersion,
    timeoutSeconds: String(seconds),
  };
  let partial: Buffer[] = [];
  const onLine = (line: Buffer) => {
    if (line.length === 0) return;
    const event = parseJson<WatchEvent<Raw> | { type: "ERROR"; object: Status }>(line);
    if (event.type === "ERROR") throw new ApiError("watch", resourceName(options), event.object);
    onEvent(event);
  };
  await client.stream(
    { ...options, verb: "watch", query, timeoutMs: Math.max(seconds * 1200, seconds * 1000 + 3000) },
    () => (chunk) => {
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const tail = chunk.subarray(start, end);
        const line = partial.length > 0 ? Buffer.concat([...partial, tail]) : tail;
        partial = [];
        start = end + 1;
        onLine(line);
      }
      if (start < chunk.length) partial.push(chunk.subarray(start));
    },
  );
  if (partial.length > 0) throw new Error(`the watch of ${resourceName(options)} ended in the middle of a line`);
}
