import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, values } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { isFulfilled } from "../../src/plan/fulfilled.ts";
import { dongles, gpus, patched, policy, rebooted, reconcile, settled } from "../support/planning.ts";

const before = settled({}, policy("p", dongles(1)));
const state = before.metadata.annotations["restock.dev/state"];

for (const [story, mutation, expected] of [
  ["just that lands", {}, true],
  ["a webhook undoes the value", { status: values({ [DONGLE]: 1 }) }, false],
  ["a webhook undoes the record", { metadata: { annotations: { "restock.dev/state": state } } }, false],
  ["the node loses its label meanwhile", { metadata: { labels: { pool: null } } }, false],
  ["the node boots meanwhile", { status: { nodeInfo: { bootID: "second" } } }, false],
]) {
  test(`when a value is raised and ${story}, the node is ${expected ? "not " : ""}planned again`, () => {
    const { plan, node } = reconcile(before, [policy("p", dongles(2))]);
    assert.equal(isFulfilled(plan, slimNode(before), slimNode(patched(node, mutation))), expected);
  });
}

test("a node is planned again after a strip", () => {
  const policies = [policy("p", gpus)];
  const booted = rebooted(settled({ resources: { [gpus.devicePlugins[0].name]: 8 } }, ...policies));
  const { plan, node } = reconcile(booted, policies);
  assert.equal(plan.changes[0].action, "strip");
  assert.equal(isFulfilled(plan, slimNode(booted), slimNode(node)), false);
});
