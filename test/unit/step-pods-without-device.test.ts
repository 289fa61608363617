import assert from "node:assert/strict";
import { test } from "node:test";
import { GPU, values } from "../../harness/objects.ts";
import { gpus, later, pod, policy, rebooted, reconcile, settled, withStatus } from "../support/planning.ts";

test("StartedWithoutDevice is given once, 30 s into a boot, and only where restock itself had to strip", () => {
  const policies = [policy("p", gpus)];
  const pods = [pod("victim", { requests: { [GPU]: 1 } }), pod("bystander")];
  const told = ({ plan }) => plan.events.map(({ pod, reason }) => `${pod.name} ${reason}`);
  const start = settled({ resources: { [GPU]: 2 } }, ...policies);
  const stripped = reconcile(rebooted(start), policies, { pods }).node;
  assert.deepEqual(told(reconcile(stripped, policies, later(29, { pods }))), []);
  const due = reconcile(stripped, policies, later(30, { pods }));
  assert.deepEqual(told(due), ["victim StartedWithoutDevice"]);
  assert.deepEqual(told(reconcile(due.node, policies, later(31, { pods }))), []);

  const guarded = reconcile(withStatus(rebooted(start), values({ [GPU]: 0 })), policies, { pods }).node;
  assert.deepEqual(told(reconcile(guarded, policies, later(30, { pods }))), []);
  const recreated = settled({ ageSeconds: 0 }, ...policies);
  assert.deepEqual(told(reconcile(recreated, policies, later(30, { pods }))), []);
});
