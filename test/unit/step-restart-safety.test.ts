import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, GPU } from "../../harness/objects.ts";
import { gpus, patched, pod, policy, rawNode, rebooted, reconcile, withReady } from "../support/planning.ts";

test("a node that is down or starting is not judged", () => {
  const policies = [policy("p", { ...gpus, gate: {} })];
  const pods = [pod("doomed", { nodeSelector: { gone: "true" } })];
  const safety = (node) => conditionIn(reconcile(node, policies, { pods }).node, "KubeletRestartSafe")?.status;
  const warned = reconcile(rawNode({ resources: { [GPU]: 1 } }), policies, { pods }).node;
  assert.deepEqual([warned, withReady(warned, "Unknown"), rebooted(warned)].map(safety), [
    "False",
    "Unknown",
    "Unknown",
  ]);
});

const doomed = (count) =>
  Array.from({ length: count }, (_, index) => pod(`pod-${index}`, { second: index, nodeSelector: { gone: "true" } }));
const warned = ({ plan }) => plan.events.map(({ pod }) => pod.name);

test("each pod is warned once, however many are at risk and whichever of them go", () => {
  const policies = [policy("p")];
  const pods = doomed(16);
  const first = reconcile(rawNode(), policies, { pods: pods.slice(0, 15) });
  assert.equal(warned(first).length, 15);
  const fewer = reconcile(first.node, policies, { pods: pods.slice(1, 15) });
  assert.deepEqual(warned(fewer), []);
  assert.deepEqual(warned(reconcile(fewer.node, policies, { pods: pods.slice(1) })), ["pod-15"]);
});

test("the pods that the first release warned are not warned again", () => {
  const policies = [policy("p")];
  const { node } = reconcile(rawNode(), policies, { pods: doomed(2) });
  const released = patched(node, { metadata: { annotations: { "restock.dev/state": '{"policies":[{"name":"p"}]}' } } });
  assert.deepEqual(warned(reconcile(released, policies, { pods: doomed(2) })), []);
});
