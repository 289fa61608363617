import { setTimeout } from "node:timers/promises";
import { ApiError } from "./errors.ts";

/** Doubles from `baseMs` up to `capMs`, less up to half so that clients drift apart, and never under `Retry-After`. */
export function backoffMs(failures: number, baseMs: number, capMs: number, error?: unknown): number {
  const delay = Math.min(capMs, baseMs * 2 ** (failures - 1)) * (0.5 + Math.random() / 2);
  return Math.max(delay, error instanceof ApiError ? error.retryAfterMs : 0);
}

/** Waits, and returns early without an error once the signal aborts. */
export const pause = (ms: number, signal?: AbortSignal): Promise<void> =>
  setTimeout(ms, undefined, { signal }).catch(() => {});
