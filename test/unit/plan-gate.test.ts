import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, DONGLE, GPU, isGated, valueIn, values } from "../../harness/objects.ts";
import {
  gpus,
  later,
  NOTHING,
  NOW,
  patched,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  settled,
  stamp,
  withReady,
  withStatus,
} from "../support/planning.ts";

test("of two minimums the larger holds, and a missing label holds the gate", () => {
  const minimums = [policy("a", { ...gpus, gate: {} }), policy("b", { devicePlugins: [{ name: GPU, minimum: 4 }] })];
  assert.ok(isGated(settled({ ageSeconds: 1, resources: { [GPU]: 2 } }, ...minimums)));
  assert.ok(
    isGated(
      settled(
        { ageSeconds: 1, resources: { [GPU]: 2 } },
        policy("a", { devicePlugins: [{ name: GPU, minimumFromLabel: "count" }], gate: {} }),
      ),
    ),
  );
});

test("a gate's time stands still while the node is down, starts afresh on its return, and runs while Ready is False", () => {
  const policies = [policy("p", { ...gpus, gate: { timeoutSeconds: 100 } })];
  const down = reconcile(withReady(settled({ ageSeconds: 1 }, ...policies), "Unknown"), policies, later(50)).node;
  assert.deepEqual(reconcile(down, policies, later(5000)).patches, NOTHING);
  const back = reconcile(withReady(down, "False"), policies, later(5000));
  assert.equal(back.plan.wakeAt, NOW + 5100 * SECOND);
  assert.ok(isGated(reconcile(back.node, policies, later(5099)).node));
  assert.ok(!isGated(reconcile(back.node, policies, later(5100)).node));
});

test("a shared key is closed while any policy holds it", () => {
  const policies = [
    policy("a", { ...gpus, gate: { timeoutSeconds: 10 } }),
    policy("b", { waitFor: [{ name: DONGLE }], gate: { timeoutSeconds: 20 } }),
  ];
  const first = reconcile(settled({ ageSeconds: 1 }, ...policies), policies, later(10)).node;
  assert.ok(isGated(first));
  assert.ok(!isGated(reconcile(withStatus(first, values({ [DONGLE]: 1 })), policies, later(11)).node));
});

test("a crash between the two writes is finished later, whichever way the gate was going", () => {
  const policies = [policy("p", { ...gpus, gate: { timeoutSeconds: 10 } })];
  const booted = rebooted(settled({ resources: { [GPU]: 2 } }, ...policies));
  const closed = reconcile(patched(booted, reconcile(booted, policies).patches[0]), policies, later(1)).node;
  assert.ok(isGated(closed));
  const halfOpen = patched(closed, reconcile(closed, policies, later(10)).patches[0]);
  assert.ok(!isGated(reconcile(halfOpen, policies, later(11)).node));
});

test("slices and pods that are not listed yet cause no write, as after a restart", () => {
  const policies = [policy("p", { draDrivers: [{ name: "d", minimum: 1 }], gate: {} })];
  for (const ageSeconds of [1, 86_400]) {
    assert.deepEqual(
      reconcile(settled({ ageSeconds }, ...policies), policies, { slices: "pending", pods: "interrupted" }).patches,
      NOTHING,
    );
  }
});

test("a taint keeps the fields that restock does not know", () => {
  const taints = [{ key: "theirs", effect: "NoSchedule", future: { nested: true } }];
  assert.deepEqual(settled({ ageSeconds: 1, taints }, policy("p", { ...gpus, gate: {} })).spec.taints[0], taints[0]);
});

test("a new machineID under the same bootID strips, and closes no gate", () => {
  const policies = [policy("p", { ...gpus, gate: {} })];
  const { node } = reconcile(
    withStatus(settled({ resources: { [GPU]: 2 } }, ...policies), { nodeInfo: { machineID: "new" } }),
    policies,
  );
  assert.deepEqual([valueIn(node, GPU), isGated(node), isGated(reconcile(node, policies).node)], ["0/0", false, false]);
});

const driverReady = (heartbeat, transition = -500) => ({
  conditions: [
    {
      type: "DriverReady",
      status: "True",
      lastHeartbeatTime: stamp(NOW + heartbeat * SECOND),
      lastTransitionTime: stamp(NOW + transition * SECOND),
    },
  ],
});
const waitsForDriver = [policy("p", { nodeConditions: [{ type: "DriverReady" }], gate: {} })];
const bootedWith = (status) =>
  reconcile(rebooted(reconcile(withStatus(rawNode(), status), waitsForDriver).node), waitsForDriver).node;

test("a condition from before the boot opens no gate until its writer refreshes it", () => {
  const booted = bootedWith(driverReady(-60));
  assert.ok(isGated(reconcile(booted, waitsForDriver, later(100)).node));
  assert.match(conditionIn(booted, "ExtendedResourcesReady").message, /DriverReady: .* from before the boot/);
  assert.ok(!isGated(reconcile(withStatus(booted, driverReady(30)), waitsForDriver, later(30)).node));
});

test("a condition that is written only when it changes counts across a boot", () => {
  assert.ok(!isGated(bootedWith(driverReady(-500))));
});
