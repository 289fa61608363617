import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, GPU, isGated, valueIn, values } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { takesBudget } from "../../src/plan/index.ts";
import {
  dongles,
  gpus,
  later,
  NOTHING,
  patched,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  settled,
  withStatus,
} from "../support/planning.ts";

const STATE = "restock.dev/state";
const SPEC = { ...dongles(4), ...gpus, gate: { whileRunning: {} } };
const live = [policy("p", SPEC)];
const after = (node, policies, seconds) => reconcile(node, policies, later(seconds)).node;
const look = (node) => [valueIn(node, DONGLE), isGated(node), takesBudget(slimNode(node))];
const unhealthy = withStatus(settled({ resources: { [GPU]: 2 } }, ...live), { allocatable: { [GPU]: "0" } });
const closed = after(after(unhealthy, live, 0), live, 120);

for (const [damage, edit] of [
  ["cut short", (text) => text.slice(0, -5)],
  ["removed", () => null],
  ["of a later format", (text) => text.replace(/"format":\d+/, '"format":99')],
  ["wrong in one field", (text) => text.replace("closed-while-running", "ajar")],
]) {
  const damaged = (node) =>
    patched(node, { metadata: { annotations: { [STATE]: edit(node.metadata.annotations[STATE]) } } });

  test(`a state that is ${damage} under dryRun is reported, and nothing is written until the policy is live`, () => {
    const frozen = [policy("p", { ...SPEC, dryRun: true })];
    const result = reconcile(damaged(closed), frozen, later(100_000));
    assert.deepEqual(
      [result.patches, reasonsIn(result)[0], look(result.node)],
      [NOTHING, "RecordUnreadable", ["4/4", true, true]],
    );
    const thawed = reconcile(result.node, live, later(100_001));
    assert.deepEqual([look(thawed.node), thawed.plan.releases], [["4/4", true, true], []]);
    assert.ok(thawed.plan.events.some(({ reason }) => reason === "RecordUnreadable"));
  });

  test(`a state that is ${damage} loses a frozen policy nothing beside a live one`, () => {
    const both = [policy("p", { ...SPEC, dryRun: true }), policy("all-nodes")];
    const result = reconcile(after(damaged(closed), both, 130), both, later(100_000));
    assert.deepEqual([look(result.node), reasonsIn(result)[0]], [["4/4", true, true], "RecordUnreadable"]);
    assert.equal(valueIn(after(rebooted(result.node), live, 100_001), GPU), "0/0");
  });

  test(`a state that is ${damage} during a pending release is reported, and the wait begins again`, () => {
    const { node, plan } = reconcile(damaged(after(closed, [], 130)), [], later(3000));
    assert.deepEqual(
      [look(node), plan.events.map(({ reason }) => reason)],
      [
        ["4/4", true, true],
        ["ReleasePending", "ReleasePending", "RecordUnreadable"],
      ],
    );
    assert.deepEqual(look(after(withStatus(node, values({ [DONGLE]: 0 })), [], 6599)), ["4/4", true, true]);
    assert.deepEqual(look(after(node, [], 6600)), ["absent", false, false]);
  });
}

test("a starting node whose state is unreadable stays closed under a gate with no whileRunning", () => {
  const plain = [policy("p", { ...SPEC, gate: {} })];
  const starting = after(rebooted(settled({ resources: { [GPU]: 2 } }, ...plain)), plain, 0);
  const node = after(patched(starting, { metadata: { annotations: { [STATE]: "{" } } }), plain, 1);
  assert.deepEqual([isGated(node), isGated(after(withStatus(node, values({ [GPU]: 2 })), plain, 2))], [true, false]);
});

for (const [when, managedFields] of [
  ["before its kubelet has written", []],
  [
    "once its kubelet has written",
    [{ manager: "kubelet", subresource: "status", fieldsV1: { "f:status": { "f:capacity": {} } } }],
  ],
]) {
  test(`on a Node from a backup, ${when}, what the record knew of each name's writer stands`, () => {
    const policies = [policy("p", { devicePlugins: [{ name: DONGLE }, { name: "akri.sh/*" }] })];
    const resources = { [DONGLE]: 4, "akri.sh/camera": 1, "akri.sh/by-hand": 1 };
    const unconfirmed = { confirmedPlugins: new Map() };
    const backup = reconcile(rawNode({ resources, byHand: [DONGLE, "akri.sh/by-hand"] }), policies, unconfirmed).node;
    const restored = reconcile({ ...backup, metadata: { ...backup.metadata, managedFields } }, policies, unconfirmed);
    assert.deepEqual(
      [restored.patches, restored.plan.results[0].sighting.reported.includes(DONGLE), reasonsIn(restored)],
      [NOTHING, false, ["WrongWriter"]],
    );
    const booted = after(rebooted(restored.node), policies, 1);
    assert.deepEqual(
      Object.keys(resources).map((name) => valueIn(booted, name)),
      ["4/4", "0/0", "1/1"],
    );
  });
}

test("a boot time in the future is forged, and gives no grace period", () => {
  const policies = [policy("p", gpus)];
  const ahead = after(rebooted(settled({ resources: { [GPU]: 2 } }, ...policies)), policies, 86_400);
  assert.equal(reconcile(ahead, policies).plan.results[0].inGracePeriod, false);
});

test("a thousand long names under a pattern are all stripped, and the record stays small", () => {
  const names = Array.from({ length: 1000 }, (_, index) => `akri.sh/${String(index).padStart(63, "x")}`);
  const policies = ["a", "b"].map((name) =>
    policy(name, { devicePlugins: [{ name: "akri.sh/*", minimum: 0, pruneAfterSeconds: 600 }] }),
  );
  const start = settled({ resources: Object.fromEntries(names.map((name) => [name, 1])) }, ...policies);
  let { node } = reconcile(rebooted(start), policies);
  assert.ok(names.every((name) => valueIn(node, name) === "0/0"));
  for (const each of [node, reconcile(node, []).node])
    assert.ok(JSON.stringify(each.metadata.annotations).length < 100_000);
  assert.deepEqual(reconcile(node, policies).patches, NOTHING);
  for (let round = 1; round <= 20; round++) ({ node } = reconcile(node, policies, later(600 * round)));
  assert.ok(names.every((name) => valueIn(node, name) === "absent"));
});
