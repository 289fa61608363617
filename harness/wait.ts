import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

/** Polls until `check` neither throws nor gives false, and gives its result. At the deadline, its last failure is the error. */
export async function eventually(check, { timeoutMs = 30_000, everyMs = 40 } = {}) {
  const origin = new Error(`still not so after ${timeoutMs / 1000} s: ${check}`);
  for (const deadline = performance.now() + timeoutMs; ; await setTimeout(everyMs)) {
    try {
      const result = await check();
      if (result !== false) return result;
    } catch (error) {
      origin.cause = error;
    }
    if (performance.now() > deadline) throw origin;
  }
}

export const becomes = (read, expected, options = {}) =>
  eventually(async () => assert.deepEqual(await read(), expected), options);
