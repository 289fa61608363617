// One isolated machine. It reads seeds from standard input, and answers each with a line of JSON.
import { createInterface } from "node:readline";
import { inspect } from "node:util";
import { endOfLog } from "../kubelet/log.ts";
import { historyOf } from "./history.ts";
import { betterWithoutRestock, breaches, suspects } from "./oracle.ts";
import { play } from "./player.ts";
import { withoutRestock, withRestock } from "./product.ts";
import { startStage } from "./stage.ts";
import { totalsOf } from "./totals.ts";

const [program, comparing, holding] = process.argv.slice(2);
const stage = await startStage({ program, holdsKubelet: holding === "true" });

const logs = () => [...(stage.standIn()?.logs ?? []).map((line) => JSON.stringify(line)), endOfLog(stage)].join("\n");

async function judge(history) {
  const starts = await play(stage, history, withRestock(stage, program));
  const log = logs();
  const found = breaches(starts);
  const excused = [...found, ...suspects(starts)].filter(({ excuse }) => excuse);

  let replays = 0;
  const replay = (length, product, changes = {}) => {
    replays++;
    return play(stage, { ...history, ...changes, recovery: false, starts: history.starts.slice(0, length) }, product);
  };
  const plays = {
    playWithout: (length) => replay(length, withoutRestock(stage), { guard: false, standIn: undefined }),
    async playWith(length) {
      const again = await replay(length, withRestock(stage, program));
      found.push(...breaches(again));
      return again;
    },
  };
  const better = comparing === "true" ? await betterWithoutRestock(starts, plays) : [];
  const failures = [...found, ...better].filter(({ excuse }) => !excuse);
  const distinct = new Map(failures.map((each) => [`${each.check} ${each.at} ${each.pod?.name ?? each.cost}`, each]));
  return { starts, log, failures: [...distinct.values()], totals: totalsOf({ starts, replays, excused }) };
}

for await (const line of createInterface({ input: process.stdin })) {
  const seed = Number(line);
  const began = performance.now();
  const result = await Promise.race([
    judge(historyOf(seed)).catch((error) => ({ error: inspect(error), log: logs() })),
    stage.panicked.then((panic) => ({ panic })),
  ]);
  const answer = JSON.stringify({ seed, seconds: (performance.now() - began) / 1000, ...result });
  await new Promise((resolve) => process.stdout.write(`${answer}\n`, resolve));
  // What was cut short can leave the runtime wedged, and would spoil every history after it.
  if (!result.starts) process.exit(1);
}
await stage.stop();
process.exit(0);
