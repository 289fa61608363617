// Objects carry the API server's time, so restock goes by that clock and not by its own.
import assert from "node:assert/strict";
import { test } from "node:test";
import { GPU } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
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
    const { eventTime } = await eventually(async () => (await fleet.events(name, "ResourceStripped"))[0] ?? false);
    for (const time of [lastTransitionTime, ready.lastTransitionTime, eventTime])
      assert.ok(Math.abs(Date.parse(time) - Date.now()) < 120_000, time);
    assert.equal(ready.status, "True");

    await skewed.stop();
    await operatorFor(t, cluster, { clockShiftSeconds: 1000 });
    await fleet.statusOf(name, (status) => status.ready.reason === "NodesWaiting");
  });
}
