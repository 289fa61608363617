import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, GPU, valueIn, values } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { racesKubelet } from "../../src/plan/values/strip.ts";
import {
  dongles,
  gpus,
  NOTHING,
  NOW,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  settled,
  withStatus,
} from "../support/planning.ts";

test("any part of the boot identity counts, and an empty part does not", () => {
  const policies = [policy("p", gpus)];
  const start = settled({ resources: { [GPU]: 2 } }, ...policies);
  for (const part of ["bootID", "machineID", "systemUUID"]) {
    const blank = reconcile(withStatus(start, { nodeInfo: { [part]: "" } }), policies);
    assert.deepEqual(blank.patches, NOTHING);
    assert.equal(
      valueIn(reconcile(withStatus(blank.node, { nodeInfo: { [part]: "new" } }), policies).node, GPU),
      "0/0",
    );
  }
});

test("an absent name is zeroed on a new node and at a new boot, and not on a running one", () => {
  const policies = [policy("p", gpus)];
  assert.equal(valueIn(settled({ ageSeconds: 599 }, ...policies), GPU), "0/0");
  const running = settled({ ageSeconds: 600 }, ...policies);
  assert.equal(valueIn(running, GPU), "absent");
  assert.equal(valueIn(reconcile(rebooted(running), policies).node, GPU), "0/0");
});

test("a frozen policy still strips for a boot that another policy has recorded", () => {
  const [other, live, dry] = [policy("other", dongles(1)), policy("p", gpus), policy("p", { ...gpus, dryRun: true })];
  const missed = reconcile(rebooted(settled({ resources: { [GPU]: 2 } }, other, live)), [other, dry]).node;
  assert.equal(valueIn(missed, GPU), "2/2");
  assert.equal(valueIn(reconcile(missed, [other, live]).node, GPU), "0/0");
});

test("a node races its kubelet at a new boot, and while it is new and lacks a plugin's name", () => {
  const policies = [policy("p", gpus)];
  const races = (node) => racesKubelet(slimNode(node), policies, NOW);
  assert.deepEqual([rebooted(settled({}, ...policies)), rawNode({ ageSeconds: 1 })].map(races), [true, true]);
  const calm = [rawNode(), settled({ ageSeconds: 1 }, ...policies), rawNode({ ageSeconds: 1, labels: {} })];
  assert.deepEqual(calm.map(races), [false, false, false]);
});

test("a value that another manager wrote is neither stripped nor left to the guard, until the kubelet writes it", () => {
  const policies = [policy("p", gpus)];
  const booted = reconcile(rebooted(settled({ resources: { [GPU]: 2 }, byHand: [GPU] }, ...policies)), policies);
  const guarded = ({ node }) => node.metadata.annotations["restock.dev/plugins"];
  assert.deepEqual(
    [valueIn(booted.node, GPU), guarded(booted), reasonsIn(booted)],
    ["2/2", undefined, ["WrongWriter"]],
  );
  const reported = reconcile(withStatus(booted.node, values({ [GPU]: 3 })), policies);
  assert.deepEqual(
    [guarded(reported), reasonsIn(reported), reported.plan.results[0].sighting.reported],
    [GPU, [], [GPU]],
  );
});

test("where no manager can be told to be the kubelet, an exact name is trusted", () => {
  const policies = [policy("p", gpus)];
  const node = rawNode({ resources: { [GPU]: 2 }, byHand: [GPU] });
  node.metadata.managedFields[0].manager = "mystery";
  assert.equal(valueIn(reconcile(rebooted(reconcile(node, policies).node), policies).node, GPU), "0/0");
});

test("an absent name is left absent, and off the guard's list, until it is confirmed", () => {
  const policies = [policy("p", gpus)];
  const unconfirmed = { confirmedPlugins: new Map() };
  const young = reconcile(rawNode({ ageSeconds: 1 }), policies, unconfirmed);
  const booted = reconcile(rebooted(young.node), policies, unconfirmed);
  for (const each of [young, booted])
    assert.deepEqual(
      [valueIn(each.node, GPU), each.node.metadata.annotations["restock.dev/plugins"], reasonsIn(each)],
      ["absent", undefined, ["NeverReported"]],
    );
  assert.equal(valueIn(reconcile(young.node, policies).node, GPU), "0/0");
});

test("neither a zero nor a value that restock advertises confirms a plugin", () => {
  const reported = (node) =>
    reconcile(node, [policy("p", { devicePlugins: [{ name: DONGLE }] })]).plan.results[0].sighting.reported;
  assert.deepEqual(
    [rawNode({ resources: { [DONGLE]: 0 } }), settled({ resources: { [DONGLE]: 4 } }, policy("p", dongles(4)))].map(
      reported,
    ),
    [[], []],
  );
});
