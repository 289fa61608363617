import assert from "node:assert/strict";
import { test } from "node:test";
import { GPU, valueIn } from "../../harness/objects.ts";
import { gpus, later, pod, policy, reconcile, settled } from "../support/planning.ts";

const pruning = (name, pruneAfterSeconds) => ({ devicePlugins: [{ name, minimum: 0, pruneAfterSeconds }] });
const holder = pod("holder", { requests: { [GPU]: 1 } });

for (const [story, specs, world, expected] of [
  ["goes when its time is up", [pruning(GPU, 600)], later(600), "absent"],
  ["stays until then", [pruning(GPU, 600)], later(599), "0/0"],
  ["stays while a pod requests it", [pruning(GPU, 600)], later(600, { pods: [holder] }), "0/0"],
  ["stays until the pods are listed", [pruning(GPU, 600)], later(600, { pods: "interrupted" }), "0/0"],
  ["waits for the most patient entry", [pruning(GPU, 600), pruning("example.com/*", 900)], later(899), "0/0"],
  ["stays if one entry never prunes", [pruning(GPU, 600), gpus], later(1e6), "0/0"],
]) {
  test(`a name at 0/0 ${story}`, () => {
    const policies = specs.map((spec, index) => policy(`p${index}`, spec));
    assert.equal(
      valueIn(reconcile(settled({ resources: { [GPU]: 0 } }, ...policies), policies, world).node, GPU),
      expected,
    );
  });
}

test("a pruned name leaves the guard's list only if a pattern put it there", () => {
  const guarded = (name) => {
    const policies = [policy("p", pruning(name, 600))];
    return reconcile(settled({ resources: { [GPU]: 0 } }, ...policies), policies, later(600)).node.metadata.annotations[
      "restock.dev/plugins"
    ];
  };
  assert.deepEqual([guarded(GPU), guarded("example.com/*")], [GPU, undefined]);
});
