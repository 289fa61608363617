import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "../../harness/processes.ts";

const BURST = Array.from({ length: 5000 }, (_, index) => `line ${index}`);

/** What a program leaves on stderr that logs `lines` and then does `ending`. */
async function logOf(lines, ending) {
  const source = `
    import { createLog } from "./src/telemetry/log.ts";
    process.on("uncaughtException", (error) => (console.error(JSON.stringify({ msg: error.message })), process.exit(2)));
    const log = createLog("info");
    for (let index = 0; index < ${lines}; index++) log.info("line " + index);
    ${ending}`;
  const { stderr } = await run(process.execPath, ["--import=tsx", "--input-type=module", "--eval", source]);
  return stderr
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line).msg);
}

const KILL = 'process.kill(process.pid, "SIGKILL")';

for (const [story, lines, ending, last] of [
  ["a burst, and then a clean stop", 5000, "process.exit(0)", []],
  ["a burst, and then an uncaught error", 5000, 'setImmediate(() => { throw new Error("bug"); })', ["bug"]],
  ["a burst, and then an unhandled rejection", 5000, 'setImmediate(() => Promise.reject(new Error("bug")))', ["bug"]],
  ["a burst, a warning, and then a kill", 5000, `log.warn("odd"); ${KILL}`, ["odd"]],
  ["a burst, and a kill a second later", 5000, `setTimeout(() => ${KILL}, 1000)`, []],
  ["a few lines, and then a kill", 20, KILL, []],
]) {
  test(`after ${story}, every line is there, in order`, async () =>
    assert.deepEqual(await logOf(lines, ending), [...BURST.slice(0, lines), ...last]));
}
