import assert from "node:assert/strict";
import { test } from "node:test";
import { GPU } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { racesKubelet } from "../../src/plan/values/strip.ts";
import { NOW, policy, rawNode, rebooted, settled } from "../support/planning.ts";

const gpus = { devicePlugins: [{ name: GPU }] };
const live = policy("p", gpus);
const races = (node, policies) => racesKubelet(slimNode(node), policies, NOW);
const paused = (node) => ({
  ...node,
  metadata: { ...node.metadata, annotations: { ...node.metadata.annotations, "restock.dev/paused": "true" } },
});

test("a paused node is not in the strips' lane, since nothing is written to it", () => {
  for (const node of [rebooted(settled({}, live)), rawNode({ ageSeconds: 1 })])
    assert.deepEqual([races(node, [live]), races(paused(node), [live])], [true, false]);
});

test("nor is a node whose only policy is in dryRun, but one whose policy is gone is still stripped", () => {
  const node = rebooted(settled({}, live));
  assert.deepEqual([races(node, [policy("p", { ...gpus, dryRun: true })]), races(node, [])], [false, true]);
});
