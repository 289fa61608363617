// Repairs: of the whole fleet, and of one node.
import { EventEmitter, once } from "node:events";
import { NODES, POLICIES } from "../../harness/api.ts";
import { DONGLE, valueIn, values } from "../../harness/objects.ts";
import { REPAIRED, startBaseline } from "../contenders.ts";
import { addPolicy, advertising, inParallel, nodeName, POLICY, range, SHARDS, WHOLE_FLEET } from "../fleet.ts";
import { startBareLoop } from "../floor.ts";
import { countWrites, writesSince } from "../measure.ts";
import { median } from "../statistics.ts";
import { inTurns } from "../turns.ts";

const SINGLES = range(100).map(nodeName);
const DAMAGE = values({ [DONGLE]: 0 });

async function loopInTurns(testbed, { concurrency, watches = false }) {
  const loop = await startBareLoop(testbed, { watches });
  return { ...loop, cluster: testbed.cluster, run: () => loop.repair(concurrency) };
}

/** restock and one bare loop repair equal fleets. With more, restock's timers would fire too often for the work done. */
export const repairInTurns = ([ours, theirs], settings) =>
  ours.withRestock(async (operator) => {
    const loop = await loopInTurns(theirs, settings);
    await ours.published();
    const run = () => operator.timeRepairs(ours.nodes, ours.raise);
    const [restock, floor] = await inTurns([{ cluster: ours.cluster, pid: operator.child.pid, run }, loop]);
    await loop.stop();
    return { restock, floor };
  });

/** Bare loops, each a `{ concurrency, watches }` by its name, repair equal fleets. */
export async function loopsInTurns(testbeds, settings) {
  const loops = [];
  for (const each of Object.values(settings)) loops.push(await loopInTurns(testbeds[loops.length], each));
  const times = await inTurns(loops);
  for (const loop of loops) await loop.stop();
  return Object.fromEntries(Object.keys(settings).map((name, index) => [name, times[index]]));
}

/** With `relists`, the peak of memory also covers a relist of everything. */
export async function massRepair(testbed, { relists = false } = {}) {
  const { api } = testbed;
  const atStart = await countWrites(api);
  return testbed.withRestock(async (operator) => {
    await testbed.published();
    const restartWrites = (await writesSince(api, atStart)).nodes;
    const before = await countWrites(api);
    const took = await operator.timeRepairs(testbed.nodes, testbed.raise);
    await testbed.published();
    const writes = await writesSince(api, before);
    if (relists) {
      const listed = ["listed nodes", "listed pods"].map((line) => operator.reaches(line, operator.count(line) + 1));
      await Promise.all([testbed.expireWatches(), ...listed]);
      await operator.settled();
    }
    return { ...took, writes, restartWrites, peakMiB: operator.peakMiB() };
  });
}

/** The median time from sending `write` to a node until a watch shows the declared value there. */
async function timeSingles({ api, fleet, quantity }, write) {
  const repairs = new EventEmitter();
  const stopWatching = await api.watch(
    NODES,
    ({ object }) => valueIn(object, DONGLE) === `${quantity}/${quantity}` && repairs.emit(object.metadata.name),
  );
  const times = [];
  for (const name of SINGLES) {
    const sentAt = performance.now();
    const [seenAt] = await Promise.all([
      once(repairs, name).then(() => performance.now()),
      fleet.kubeletWrites(name, write),
    ]);
    times.push(seenAt - sentAt);
  }
  stopWatching();
  return median(times);
}

export const singleRepair = (testbed) => testbed.withRestock(() => timeSingles(testbed, DAMAGE));

export async function bareSingleRepair(testbed) {
  for (const name of SINGLES) await testbed.fleet.kubeletWrites(name, DAMAGE);
  return timeSingles(testbed, values({ [DONGLE]: testbed.quantity }));
}

/** It keeps no record on the nodes, so restock's next start writes to each. */
export async function baselineRepair(testbed) {
  const baseline = await startBaseline(testbed);
  const singleMs = await timeSingles(testbed, DAMAGE);
  await baseline.reaches(REPAIRED, SINGLES.length);
  const result = {
    ...(await baseline.timeRepairs(testbed.nodes, testbed.raise)),
    singleMs,
    peakMiB: baseline.peakMiB(),
  };
  await baseline.stop();
  await testbed.verify();
  return result;
}

/** A mass repair of the fleet when it is split over this many policies, and all are edited. */
export async function manyPoliciesRepair(testbed, count) {
  const { api, fleet } = testbed;
  const names = range(count).map((index) => `part-${index}`);
  const published = () => inParallel(names, 1, testbed.published);
  await api.delete(POLICIES);
  for (const [index, name] of names.entries()) {
    const shards = range(SHARDS).filter((shard) => shard % count === index);
    const matchExpressions = [{ key: "shard", operator: "In", values: shards.map(String) }];
    await addPolicy(api, name, { matchExpressions }, testbed.quantity);
  }
  const result = await testbed.withRestock(async (operator) => {
    await published();
    const [before, spec] = [await countWrites(api), advertising(++testbed.quantity)];
    const took = await operator.timeRepairs(testbed.nodes, () =>
      inParallel(names, 4, (name) => fleet.editPolicy(name, spec)),
    );
    await published();
    return { ...took, writes: await writesSince(api, before) };
  });
  await api.delete(POLICIES);
  await addPolicy(api, POLICY, WHOLE_FLEET, testbed.quantity);
  return result;
}
