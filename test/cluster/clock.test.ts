// Objects carry the API server's time, so restock goes by that clock and not by its own.
import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";
import { DONGLE, GPU, policyObject } from "../../harness/objects.ts";
import { NO_CONFIG, operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();
const DAY = 86_400;

test("with a clock that is 11 minutes ahead, a new Node is gated", async (t) => {
  await operatorFor(t, cluster, { clockSkewSeconds: 660 });
  await fleet.addPolicy("new", { devicePlugins: [{ name: GPU }], gate: {} });
  await fleet.statusOf("new");
  await fleet.addNode("new");
  await becomes(() => fleet.gated("new"), true);
});

for (const [name, clockSkewSeconds] of [
  ["ahead", DAY],
  ["behind", -DAY],
]) {
  test(`a boot that is seen with a clock a day ${name} has its true time, and the usual grace period`, async (t) => {
    const skewed = await operatorFor(t, cluster, { clockSkewSeconds });
    await fleet.addNode(name, { resources: { [GPU]: 8 } });
    await fleet.addPolicy(name, { devicePlugins: [{ name: GPU }] });
    await fleet.statusOf(name, ({ readyNodes }) => readyNodes === 1);
    await fleet.reboot(name);
    const { lastTransitionTime } = await fleet.conditionBecomes(name, "ExtendedResourcesReady", "False");
    const { ready } = await fleet.statusOf(name, ({ waitingNodes }) => waitingNodes === 1);
    const { eventTime } = await eventually(async () => (await fleet.events(name, "ResourceStripped"))[0]);
    for (const time of [lastTransitionTime, ready.lastTransitionTime, eventTime])
      assert.ok(Math.abs(Date.parse(time) - Date.now()) < 120_000, time);
    assert.equal(ready.status, "True");
    const lastSync = await skewed.metric('restock_watch_last_sync_timestamp_seconds{kind="Node"}');
    assert.ok(Math.abs(lastSync - Date.now() / 1000) < 120);

    await skewed.stop();
    await operatorFor(t, cluster, { clockShiftSeconds: 1000 });
    await fleet.statusOf(name, (status) => status.ready.reason === "NodesWaiting");
  });
}

test("commands that run on a clock a day ahead still take a new node for new, and see a pending release", async (t) => {
  const env = {
    ...NO_CONFIG,
    NODE_OPTIONS: `--import=${JSON.stringify(resolve("harness/shift-clock.js"))}`,
    CLOCK_SKEW_SECONDS: String(DAY),
  };
  const skewed = async (args, input) => {
    const { stdout, stderr } = await restock(cluster.kubeconfig, args, { env, input });
    return stdout + stderr;
  };
  await fleet.addNode("young-full", { labels: { pool: "young" }, resources: { [GPU]: 8 } });
  await fleet.addNode("young-empty", { labels: { pool: "young" }, resources: { [GPU]: 0 } });
  const gated = JSON.stringify(policyObject("young", { devicePlugins: [{ name: GPU }], gate: {} }));
  assert.match(await skewed(["plan", "-f", "-", "-l", "pool=young"], gated), /\+ taint /);

  const operator = await operatorFor(t, cluster);
  await fleet.addNode("left");
  await fleet.addPolicy("left", { advertise: [{ name: DONGLE, quantity: 4 }] });
  await fleet.valueBecomes("left", DONGLE, "4/4");
  await fleet.deletePolicy("left");
  await becomes(() => operator.metric('restock_problems{policy="left",reason="ReleasePending"}'), 1);
  assert.match(await skewed(["status", "left"]), /ReleasePending/);
});
