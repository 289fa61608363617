import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "../../harness/processes.ts";

const BURST = Array.from({ length: 5000 }, (_, index) => `line ${index}`);

/** What a program leaves on stderr that logs a burst and then does `ending`. */
async function logOf(ending) {
  const source = `
    import { createLog } from "./src/telemetry/log.ts";
    process.on("uncaughtException", (error) => (console.error(JSON.stringify({ msg: error.message })), process.exit(2)));
    const log = createLog("info");
    for (let index = 0; index < ${BURST.length}; index++) log.info("line " + index);
    ${ending}`;
  const { stderr } = await run(process.execPath, ["--import=tsx", "--input-type=module", "--eval", source]);
  return stderr
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line).msg);
}

for (const [story, ending, last] of [
  ["a clean stop", "process.exit(0)", []],
  ["an uncaught error", 'setImmediate(() => { throw new Error("bug"); })', ["bug"]],
  ["an unhandled rejection", 'setImmediate(() => Promise.reject(new Error("bug")))', ["bug"]],
  ["a kill", 'process.kill(process.pid, "SIGKILL")', []],
]) {
  test(`after a burst of lines and ${story}, every line is there, in order`, async () =>
    assert.deepEqual(await logOf(ending), [...BURST, ...last]));
}
