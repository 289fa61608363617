import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { NODES, POLICIES } from "../harness/api.ts";
import { DONGLE, GPU, valueIn, values } from "../harness/objects.ts";
import { restock } from "../harness/operator.ts";
import { eventually } from "../harness/wait.ts";
import { addPolicy, advertising, inParallel, nodeName, POLICY, range, SHARDS } from "./fleet.ts";
import { discardList, patchAll } from "./floor.ts";
import {
  countWrites,
  LONG,
  median,
  quantile,
  startBaseline,
  startRestock,
  timeRepairs,
  verifiedNodes,
  writesSince,
} from "./measure.ts";

const SINGLE_SAMPLES = 100;
const BOOTS = 10;

/** Each scenario leaves every node and the policy at one quantity, with no operator running. */
export async function scenariosOn(cluster, fleet) {
  const { api } = cluster;
  const wholeFleet = { matchLabels: { fleet: "bench" } };
  let quantity = 1;
  await addPolicy(api, POLICY, wholeFleet, quantity);
  const raise = () => fleet.editPolicy(POLICY, advertising(++quantity));
  const verify = () => verifiedNodes(api, quantity);

  async function running(started, work) {
    const contender = await started;
    const result = await work(contender);
    await contender.stop();
    await verify();
    return result;
  }

  /** The median time from sending `write` to a node until a watch shows the declared value there. */
  async function timeSingles(write) {
    const cures = new EventEmitter();
    const stopWatching = await api.watch(
      NODES,
      ({ object }) => valueIn(object, DONGLE) === `${quantity}/${quantity}` && cures.emit(object.metadata.name),
    );
    const times = [];
    for (const name of range(SINGLE_SAMPLES).map(nodeName)) {
      const sentAt = performance.now();
      const [seenAt] = await Promise.all([
        once(cures, name).then(() => performance.now()),
        fleet.kubeletWrites(name, write),
      ]);
      times.push(seenAt - sentAt);
    }
    stopWatching();
    return median(times);
  }
  /** A server that starts at a later revision than a watch has seen cannot resume that watch. */
  const advanceEtcd = () =>
    fetch(`${cluster.etcdUrl}/v3/kv/put`, { method: "POST", body: JSON.stringify({ key: btoa("/bench") }) });
  const damage = values({ [DONGLE]: 0 });

  return {
    /** Lets restock write its records, and the declared value, to nodes that it has not seen. */
    adopt: () => running(startRestock(cluster), () => eventually(verify, LONG)),

    async floor(concurrency) {
      const nodes = await verify();
      await raise();
      const { ms, patchMs } = await patchAll(cluster, nodes, quantity, concurrency);
      return { ms, p99: quantile(patchMs, 0.99) };
    },

    async floorSingle() {
      for (const name of range(SINGLE_SAMPLES).map(nodeName)) await fleet.kubeletWrites(name, damage);
      return timeSingles(values({ [DONGLE]: quantity }));
    },

    baseline: (nodes) =>
      running(startBaseline(cluster, nodes), async (baseline) => {
        const singleMs = await timeSingles(damage);
        await baseline.reaches("restored a resource", SINGLE_SAMPLES);
        return { singleMs, ms: await timeRepairs(baseline, nodes, raise), peakMiB: baseline.peakMiB() };
      }),

    async restock(nodes) {
      const atStart = await countWrites(api);
      return running(startRestock(cluster), async (operator) => {
        await fleet.statusOf(POLICY, () => {}, LONG);
        const restartWrites = (await writesSince(api, atStart)).nodes;
        const before = await countWrites(api);
        const ms = await timeRepairs(operator, nodes, raise);
        await fleet.statusOf(POLICY, () => {}, LONG);
        const writes = await writesSince(api, before);
        return { ms, writes, restartWrites, singleMs: await timeSingles(damage) };
      });
    },

    /** For nodes at the far end of the queue, the time from sending a new boot ID until a watch shows the strip. */
    bootsUnderLoad: (nodes) =>
      running(startRestock(cluster), async (operator) => {
        const names = range(nodes, nodes - BOOTS).map(nodeName);
        const strips = new EventEmitter();
        const onEvent = ({ object }) => valueIn(object, GPU) === "0/0" && strips.emit(object.metadata.name);
        const watches = await Promise.all(
          names.map((name) => api.watch(NODES, onEvent, `&fieldSelector=metadata.name%3D${name}`)),
        );
        const repairs = timeRepairs(operator, nodes, raise);
        const times = [];
        for (const [index, name] of names.entries()) {
          await operator.reaches("restored a resource", Math.ceil(((index + 1) * nodes) / 100));
          const sentAt = performance.now();
          const [seenAt] = await Promise.all([
            once(strips, name).then(() => performance.now()),
            fleet.kubeletWrites(name, { nodeInfo: { bootID: randomUUID() } }),
          ]);
          times.push(seenAt - sentAt);
        }
        await repairs;
        for (const stopWatching of watches) stopWatching();
        for (const name of names) await fleet.pluginReports(name, { [GPU]: 8 });
        for (const name of names) await fleet.conditionBecomes(name, "ExtendedResourcesReady", "True");
        return times;
      }),

    /** The plans and node writes that one heartbeat of every node causes. */
    heartbeats: (nodes) =>
      running(startRestock(cluster), async (operator) => {
        await fleet.statusOf(POLICY, () => {}, LONG);
        const [plans, before] = [await operator.metric("restock_plans_total"), await countWrites(api)];
        const conditions = [{ type: "Ready", lastHeartbeatTime: new Date().toISOString() }];
        await inParallel(range(nodes).map(nodeName), 16, (name) => fleet.kubeletWrites(name, { conditions }));
        // One relevant change last: when it has been planned, so have all the heartbeats before it.
        await fleet.label(nodeName(0), { marker: randomUUID() });
        const planned = await eventually(
          async () => (await operator.metric("restock_plans_total")) - plans || false,
          LONG,
        );
        return { plans: planned - 1, writes: (await writesSince(api, before)).nodes - nodes - 1 };
      }),

    /** The time to repair the fleet when it is split over this many policies, and all are edited. */
    async manyPolicies(nodes, count, rounds) {
      const names = range(count).map((index) => `part-${index}`);
      await api.delete(POLICIES);
      for (const [index, name] of names.entries()) {
        const shards = range(SHARDS)
          .filter((shard) => shard % count === index)
          .map(String);
        await addPolicy(api, name, { matchExpressions: [{ key: "shard", operator: "In", values: shards }] }, quantity);
      }
      const published = async () => {
        for (const name of names) await fleet.statusOf(name, () => {}, LONG);
      };
      const results = await running(startRestock(cluster), async (operator) => {
        const each = [];
        for (const _ of range(rounds)) {
          await published();
          const [before, spec] = [await countWrites(api), advertising(++quantity)];
          const ms = await timeRepairs(operator, nodes, () =>
            inParallel(names, 4, (name) => fleet.editPolicy(name, spec)),
          );
          await published();
          each.push({ ms, writes: await writesSince(api, before) });
        }
        return each;
      });
      await api.delete(POLICIES);
      await addPolicy(api, POLICY, wholeFleet, quantity);
      return results;
    },

    /** Peak resident memory over a start, a mass repair and a relist, which a restart of the API server forces. */
    memory: (nodes) =>
      running(startRestock(cluster), async (operator) => {
        await timeRepairs(operator, nodes, raise);
        const relisted = Promise.all(
          ["listed nodes", "listed pods"].map((phrase) => operator.reaches(phrase, operator.count(phrase) + 1)),
        );
        await cluster.restartServer(advanceEtcd);
        await relisted;
        await operator.idle();
        return operator.peakMiB();
      }),

    async fetchLists() {
      const active = encodeURIComponent("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
      const startedAt = performance.now();
      await Promise.all([
        discardList(api, `${NODES}?limit=500`),
        discardList(api, `/api/v1/pods?limit=500&fieldSelector=${active}`),
      ]);
      return performance.now() - startedAt;
    },

    async preflight(nodes) {
      const startedAt = performance.now();
      const { code, stderr } = await restock(cluster.kubeconfig, ["preflight"]);
      if (code !== 0 || !stderr.includes(`${nodes} of ${nodes} nodes safe`))
        throw new Error(`preflight exited with ${code}: ${stderr}`);
      return performance.now() - startedAt;
    },
  };
}
