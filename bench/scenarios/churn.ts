// What restock costs while nothing needs repair, and pods come and go.
import { setTimeout } from "node:timers/promises";
import { GPU } from "../../harness/objects.ts";
import { cpuMs } from "../cores.ts";
import { addPod, range } from "../fleet.ts";
import { startPodLoop } from "../loops.ts";
import { nodeWrites, step } from "../measure.ts";

export const PODS_A_SECOND = 50;
const PODS_A_ROUND = 1000;
const POD_LIFE_MS = 2000;
const BATCH_NODES = 100;

/**
 * Four pods in five are like those that rest on the fleet. The others are batch pods on one pool: they hold a GPU, and
 * select a label that no resting pod needs. It gives the pace at which the API server took them.
 */
async function churn({ api, fleet, nodes, pods }, round) {
  const batch = { nodeSelector: { "label-0": "value-0" }, devices: { [GPU]: "1" } };
  const startedAt = performance.now();
  const made = await Promise.all(
    range(PODS_A_ROUND).map(async (index) => {
      // These pauses are the load's pace.
      await setTimeout((index * 1000) / PODS_A_SECOND);
      const serial = pods + round * PODS_A_ROUND + index;
      const name = await (index % 5
        ? addPod(api, serial, nodes)
        : addPod(api, Math.floor(serial / 5) + 1e7, Math.min(nodes, BATCH_NODES), batch));
      const madeAt = performance.now();
      await setTimeout(POD_LIFE_MS);
      await fleet.deletePod(name);
      return madeAt;
    }),
  );
  return (PODS_A_ROUND * 1000) / (Math.max(...made) - startedAt);
}

/** The CPU time of restock, and of a loop that watches the same pods at the same time. A first round warms both up. */
export const cpuAtRest = (testbed, rounds) =>
  testbed.withRestock(async (operator) => {
    const loop = await startPodLoop(testbed);
    const read = async () => ({
      writes: await nodeWrites(testbed.api),
      ms: performance.now(),
      cpuMs: cpuMs(operator.child.pid),
      loopCpuMs: cpuMs(loop.pid),
    });
    // Each round starts at the last one's reading, so work that restock puts off is counted too.
    let last = await read();
    const measure = async (round) => {
      const podsASecond = await churn(testbed, round);
      await loop.seesDeletions((round + 1) * PODS_A_ROUND);
      const before = last;
      last = await read();
      return { podsASecond, ...Object.fromEntries(Object.keys(last).map((key) => [key, last[key] - before[key]])) };
    };
    await step("pod churn, to warm up", () => measure(0));
    const results = [];
    await operator.profiled(async () => {
      for (const round of range(rounds)) results.push(await step("pod churn", () => measure(round + 1)));
    });
    await loop.stop();
    return results;
  });
