import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

/** Polls until `check` gives something that is truthy, and gives that. At the deadline, its last failure is the error. */
export async function eventually(check, { timeoutMs = 30_000, everyMs = 40, what = check } = {}) {
  const origin = new Error(`still not so after ${timeoutMs / 1000} s: ${what}`);
  for (const deadline = performance.now() + timeoutMs; ; await setTimeout(everyMs)) {
    try {
      const result = await check();
      if (result) return result;
    } catch (error) {
      origin.cause = error;
    }
    if (performance.now() > deadline) throw origin;
  }
}

/** Polls until `action` does not throw, as an assertion or a request that may be refused for now. */
export const succeeds = (action, options = {}) =>
  eventually(async () => [await action()], { what: action, ...options }).then(([result]) => result);

export const becomes = (read, expected, options = {}) =>
  succeeds(async () => assert.deepEqual(await read(), expected), { what: read, ...options });
