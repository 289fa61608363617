import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, GPU, values } from "../../harness/objects.ts";
import { later, policy, reconcile, settled, withStatus } from "../support/planning.ts";

test("a condition's time moves only with its status", () => {
  const policies = [policy("p", { devicePlugins: [{ name: GPU, minimum: 3 }] })];
  const timeOf = (node) => conditionIn(node, "ExtendedResourcesReady").lastTransitionTime;
  const still = reconcile(withStatus(settled({}, ...policies), values({ [GPU]: 1 })), policies, later(60)).node;
  assert.equal(timeOf(still), "2026-06-01T12:00:00Z");
  assert.equal(
    timeOf(reconcile(withStatus(still, values({ [GPU]: 3 })), policies, later(120)).node),
    "2026-06-01T12:02:00Z",
  );
});
