import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, valueIn } from "../../harness/objects.ts";
import { dongles, pod, policy, rawNode, reconcile, settled } from "../support/planning.ts";

for (const [destination, spec, options, expected] of [
  ["waitFor is let go with its value", { waitFor: [{ name: DONGLE }] }, {}, "4/4"],
  ["devicePlugins loses restock's value", { devicePlugins: [{ name: DONGLE }] }, {}, "absent"],
  [
    "devicePlugins keeps a value that the kubelet wrote",
    { devicePlugins: [{ name: DONGLE }] },
    { resources: { [DONGLE]: 4 } },
    "4/4",
  ],
  [
    "devicePlugins on a new node is not zeroed under its pod",
    { devicePlugins: [{ name: DONGLE }] },
    { ageSeconds: 1 },
    "absent",
  ],
]) {
  test(`a name that moves to ${destination}`, () => {
    const { node } = reconcile(settled(options, policy("p", dongles(4))), [policy("p", spec)], {
      pods: [pod("user", { requests: { [DONGLE]: 1 } })],
    });
    assert.equal(valueIn(node, DONGLE), expected);
    assert.equal(node.metadata.annotations["restock.dev/advertised"], undefined);
  });
}

for (const [story, pods, expected] of [
  ["goes down at once where no pod holds it", [], "1/1"],
  ["stops at what started pods hold", [pod("user", { requests: { [DONGLE]: 3 } })], "3/3"],
  ["waits until the pods are listed", "pending", "4/4"],
]) {
  test(`a lowered value ${story}`, () => {
    const { node } = reconcile(settled({}, policy("p", dongles(4))), [policy("p", dongles(1))], { pods });
    assert.equal(valueIn(node, DONGLE), expected);
  });
}

test("a withdrawal waits for fresh policies, and a restore does not", () => {
  const policies = [policy("p", dongles(4))];
  assert.equal(reconcile(rawNode(), policies).plan.needsFreshPolicies, false);
  assert.equal(reconcile(settled({}, ...policies), []).plan.needsFreshPolicies, true);
});
