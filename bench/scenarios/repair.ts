// Repairs of the whole fleet.
import { startRepairLoop } from "../loops.ts";
import { nodeWrites, timed } from "../measure.ts";
import { inTurns } from "../turns.ts";

/** The times in which restock and the floor repair equal fleets. */
export const repairInTurns = (ours, theirs) =>
  ours.withRestock(async (operator) => {
    const loop = await startRepairLoop(theirs, { watches: false });
    await ours.published();
    const [restock, floor] = await inTurns([
      { cluster: ours.cluster, pid: operator.child.pid, run: () => operator.timeRepairs(ours.nodes, ours.raise) },
      { cluster: theirs.cluster, ...loop },
    ]);
    await loop.stop();
    return { restock, floor };
  });

export async function watchingLoopRepair(testbed) {
  const loop = await startRepairLoop(testbed, { watches: true });
  const took = await timed(loop.pid, loop.run);
  await loop.stop();
  return took;
}

/** restock's time and CPU for a repair, and its peak of memory over its start, that repair and a relist of everything. */
export const massRepair = (testbed) =>
  testbed.withRestock(async (operator) => {
    await testbed.published();
    const before = await nodeWrites(testbed.api);
    const took = await operator.profiled(() => operator.timeRepairs(testbed.nodes, testbed.raise));
    await testbed.published();
    const writesPerNode = ((await nodeWrites(testbed.api)) - before) / testbed.nodes;
    const listed = ["listed nodes", "listed pods"].map((line) => operator.reaches(line, operator.count(line) + 1));
    await Promise.all([testbed.expireWatches(), ...listed]);
    await operator.settled();
    return { ...took, writesPerNode, peakMiB: operator.peakMiB() };
  });
