// What restock costs a cluster in which nothing needs repair.
import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import { NODES } from "../../harness/api.ts";
import { asKubeletOf, installChart, setGuard, statusGuardBecomes } from "../../harness/guard.ts";
import { mustHelm } from "../../harness/helm.ts";
import { GPU } from "../../harness/objects.ts";
import { eventually } from "../../harness/wait.ts";
import { addPod, inParallel, nodeName, range } from "../fleet.ts";
import { countWrites, LONG, writesSince } from "../measure.ts";
import { median } from "../statistics.ts";

export const PODS_A_SECOND = 50;
const CHURN_SECONDS = 20;
const POD_LIFE_MS = 2000;
export const BATCH_NODES = 100;

let beats = 0;
const heartbeat = () => ({
  conditions: [{ type: "Ready", lastHeartbeatTime: new Date(Date.now() + ++beats * 1000).toISOString() }],
});

/** The plans and node writes that one heartbeat of every node causes. */
export const heartbeats = (testbed) =>
  testbed.withRestock(async (operator) => {
    const { api, fleet, nodes } = testbed;
    await testbed.published();
    const [plans, before] = [await operator.metric("restock_plans_total"), await countWrites(api)];
    await inParallel(range(nodes).map(nodeName), 16, (name) => fleet.kubeletWrites(name, heartbeat()));
    // One relevant change last: when it has been planned, so have all the heartbeats before it.
    await fleet.label(nodeName(0), { marker: randomUUID() });
    const planned = await eventually(async () => (await operator.metric("restock_plans_total")) - plans || false, LONG);
    return { plans: planned - 1, writes: (await writesSince(api, before)).nodes - nodes - 1 };
  });

/** The median time of a kubelet's status write, one at a time. */
async function timeHeartbeats({ api }) {
  const times = [];
  for (const name of range(500).map(nodeName)) {
    const sentAt = performance.now();
    await api.strategicPatch(`${NODES}/${name}/status`, { status: heartbeat() }, asKubeletOf(name));
    times.push(performance.now() - sentAt);
  }
  return median(times);
}

/** Heartbeats under the chart's admission policies: `none`, its `defaults`, or `all`. */
export async function heartbeatUnder(testbed, policies) {
  const { cluster, api } = testbed;
  if (policies === "none") return timeHeartbeats(testbed);
  if (policies === "all") await setGuard(cluster, true, { gateNewNodes: true });
  else await installChart(cluster, {});
  const ms = await timeHeartbeats(testbed);
  await mustHelm(cluster, ["uninstall", "restock"]);
  await statusGuardBecomes(api, false);
  return ms;
}

/**
 * Every other pod is like those that rest on the fleet. The others are batch pods on one pool: they hold a GPU, and
 * select a label that no resting pod needs.
 */
async function churn(testbed, round) {
  const { api, fleet, nodes } = testbed;
  const count = PODS_A_SECOND * CHURN_SECONDS;
  const batch = { nodeSelector: { "label-0": "value-0" }, devices: { [GPU]: "1" } };
  const startedAt = performance.now();
  const made = await Promise.all(
    range(count).map(async (index) => {
      // These pauses are the load's pace.
      await setTimeout((index * 1000) / PODS_A_SECOND);
      const serial = testbed.pods + (round * count) / 2 + Math.floor(index / 2);
      const name = await (index % 2 ? addPod(api, serial, nodes) : addPod(api, serial + 1e7, BATCH_NODES, batch));
      const madeAt = performance.now();
      await setTimeout(POD_LIFE_MS);
      await fleet.deletePod(name);
      return madeAt;
    }),
  );
  return { pods: count, podsASecond: (count * 1000) / (Math.max(...made) - startedAt) };
}

/** Node writes while pods come and go. In the first round the pool meets its batch pods for the first time. */
export const podChurn = (testbed, rounds) =>
  testbed.withRestock(async (operator) => {
    const results = [];
    for (const round of range(rounds + 1)) {
      const before = await countWrites(testbed.api);
      const load = await churn(testbed, round);
      await operator.settled();
      results.push({ ...load, writes: (await writesSince(testbed.api, before)).nodes });
    }
    return results;
  });
