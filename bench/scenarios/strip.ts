// How soon a rebooted node is stripped.
import { EventEmitter, once } from "node:events";
import { NODES } from "../../harness/api.ts";
import { GPU, valueIn } from "../../harness/objects.ts";
import { REPAIRED, startRestock } from "../contenders.ts";
import { inParallel, nodeName, range, SHARDS } from "../fleet.ts";
import { LONG } from "../measure.ts";
import { median } from "../statistics.ts";

export const STRIPS = 200;

/** `seen(name)` resolves with the time at which a watch of these nodes shows that one's strip. */
async function watchStrips({ api }, selector) {
  const strips = new EventEmitter().setMaxListeners(0);
  const onEvent = ({ object }) => valueIn(object, GPU) === "0/0" && strips.emit(object.metadata.name);
  return {
    stop: await api.watch(NODES, onEvent, `&labelSelector=${encodeURIComponent(selector)}`),
    seen: (name) => once(strips, name, { signal: AbortSignal.timeout(LONG.timeoutMs) }).then(() => performance.now()),
  };
}

async function bringPluginsBack({ fleet }, names) {
  await inParallel(names, 4, (name) => fleet.pluginReports(name, { [GPU]: 8 }));
  for (const name of names) await fleet.conditionBecomes(name, "ExtendedResourcesReady", "True");
}

/** Nodes from all over the queue reboot, at even steps of a mass repair. Each is timed from sending its new boot ID. */
export const stripsInMassRepair = (testbed) =>
  testbed.withRestock(async (operator) => {
    const { nodes } = testbed;
    const shards = Math.ceil((STRIPS * SHARDS) / nodes);
    const names = range(nodes)
      .filter((index) => index % SHARDS < shards)
      .slice(-STRIPS)
      .map(nodeName)
      .reverse();
    const strips = await watchStrips(testbed, `shard in (${range(shards)})`);
    const repairs = operator.timeRepairs(nodes, testbed.raise);
    const times = await Promise.all(
      names.map(async (name, index) => {
        await operator.reaches(REPAIRED, Math.ceil(((index + 1) / STRIPS) * nodes * 0.9));
        const sentAt = performance.now();
        const written = testbed.fleet.reboot(name).then(() => performance.now());
        const [seenAt, writtenAt] = await Promise.all([strips.seen(name), written]);
        return { ms: seenAt - sentAt, bootWriteMs: writtenAt - sentAt };
      }),
    );
    await repairs;
    strips.stop();
    await bringPluginsBack(testbed, names);
    const [slowest] = times.toSorted((a, b) => b.ms - a.ms);
    return { median: median(times.map(({ ms }) => ms)), slowest: slowest.ms, itsBootWrite: slowest.bootWriteMs };
  });

/** The last node of the list reboots while restock is down. The time is from starting the process. */
export async function stripAtStart(testbed) {
  const name = nodeName(testbed.nodes - 1);
  await testbed.fleet.reboot(name);
  const strips = await watchStrips(testbed, `kubernetes.io/hostname=${name}`);
  const startedAt = performance.now();
  const [seenAt, operator] = await Promise.all([strips.seen(name), startRestock(testbed)]);
  strips.stop();
  await bringPluginsBack(testbed, [name]);
  await operator.stop();
  return seenAt - startedAt;
}
