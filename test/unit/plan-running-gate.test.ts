import assert from "node:assert/strict";
import { test } from "node:test";
import { GATE, GPU, isGated } from "../../harness/objects.ts";
import { slimNode } from "../../src/model/node.ts";
import { budgetOf, takesBudget } from "../../src/plan/gate.ts";
import {
  gpus,
  later,
  NOTHING,
  NOW,
  patched,
  policy,
  reasonsIn,
  rebooted,
  reconcile,
  SECOND,
  settled,
  withReady,
  withStatus,
} from "../support/planning.ts";

const spec = { devicePlugins: [{ name: GPU, allHealthy: true }], gate: { timeoutSeconds: 50, whileRunning: {} } };
const policies = [policy("p", spec)];
const healthy = (node, count) => withStatus(node, { allocatable: { [GPU]: String(count) } });
const lacking = (all = policies) => reconcile(healthy(settled({ resources: { [GPU]: 8 } }, ...all), 7), all);
const closed = (all = policies) => reconcile(lacking(all).node, all, later(120)).node;
const counts = (node) => takesBudget(slimNode(node));
const untainted = (node) => patched(node, { spec: { taints: null } });

test("a running node is closed after afterSeconds, never times out, and opens when all is back", () => {
  const { node, plan } = lacking();
  assert.equal(plan.wakeAt, NOW + 120 * SECOND);
  assert.deepEqual(reconcile(node, policies, later(119)).patches, NOTHING);
  assert.ok(isGated(closed()));
  assert.deepEqual(reconcile(closed(), policies, later(100_000)).plan.taintChanges, []);
  const opened = reconcile(healthy(closed(), 8), policies, later(200, { overBudget: ["p"] })).node;
  assert.deepEqual([isGated(opened), counts(opened)], [false, false]);
});

test("without whileRunning a running node is never closed, and taking it out opens one at once", () => {
  const plain = [policy("p", { ...spec, gate: {} })];
  assert.ok(!isGated(closed(plain)));
  const { node, plan } = reconcile(closed(), plain, later(130));
  assert.deepEqual([isGated(node), plan.taintChanges[0].why], [false, "the policy no longer has gate.whileRunning"]);
});

test("the time starts afresh after a return, and does not run while the node is down", () => {
  const back = reconcile(healthy(lacking().node, 8), policies, later(100)).node;
  const again = reconcile(healthy(back, 7), policies, later(110)).node;
  assert.ok(!isGated(reconcile(again, policies, later(229)).node));
  const down = reconcile(withReady(lacking().node, "Unknown"), policies, later(500)).node;
  assert.ok(!isGated(down));
  assert.equal(reconcile(withReady(down, "True"), policies, later(600)).plan.dueToClose.length, 0);
  assert.ok(isGated(reconcile(withReady(closed(), "Unknown"), policies, later(500)).node));
});

test("with no room the node stays open, says so once, and closes when there is", () => {
  const refused = reconcile(lacking().node, policies, later(120, { overBudget: ["p"] }));
  assert.deepEqual([isGated(refused.node), counts(refused.node)], [false, false]);
  assert.ok(reasonsIn(refused).includes("GateBudgetExhausted"));
  assert.deepEqual(
    refused.plan.events.map(({ reason }) => reason),
    ["GateBudgetExhausted"],
  );
  assert.deepEqual(reconcile(refused.node, policies, later(130)).patches, NOTHING);
  assert.ok(isGated(reconcile(refused.node, policies, later(130, { overBudget: [] })).node));
});

test("a node counts from its first write to its last, and is never taken for a starting one in between", () => {
  const before = lacking().node;
  const halfClosed = patched(before, reconcile(before, policies, later(120)).patches[0]);
  assert.deepEqual([isGated(halfClosed), counts(halfClosed)], [false, true]);
  assert.ok(!isGated(reconcile(halfClosed, policies, later(121, { overBudget: ["p"] })).node));

  const back = healthy(closed(), 8);
  const halfOpen = patched(back, reconcile(back, policies, later(130)).patches[0]);
  assert.deepEqual([isGated(halfOpen), counts(halfOpen)], [true, true]);
  const lostAgain = reconcile(healthy(halfOpen, 7), policies, later(131)).node;
  assert.deepEqual([counts(lostAgain), isGated(reconcile(lostAgain, policies, later(5000)).node)], [true, true]);
});

test("a policy that shares the key does not take the node for a starting one", () => {
  const both = [...policies, policy("q", { ...gpus, gate: { timeoutSeconds: 1 } })];
  const node = reconcile(healthy(closed(both), 0), both, later(130)).node;
  assert.ok(!reasonsIn(reconcile(node, both, later(5000))).includes("GateTimedOut"));
  assert.ok(!isGated(reconcile(healthy(node, 8), both, later(5000)).node));
});

test("a node that is released by hand frees its place, and needs one again when it is unpaused", () => {
  const released = untainted(patched(closed(), { metadata: { annotations: { "restock.dev/paused": "true" } } }));
  assert.deepEqual([counts(released), reconcile(released, policies, later(130)).patches], [false, NOTHING]);
  const unpaused = patched(released, { metadata: { annotations: { "restock.dev/paused": null } } });
  assert.ok(!isGated(reconcile(unpaused, policies, later(140, { overBudget: ["p"] })).node));
  assert.ok(isGated(reconcile(unpaused, policies, later(140, { overBudget: [] })).node, GATE));
});

test("a reboot makes it a starting node, and if that times out it is a running one that lacks something", () => {
  const starting = reconcile(rebooted(closed()), policies, later(200)).node;
  assert.deepEqual([isGated(starting), counts(starting)], [true, false]);
  const expired = reconcile(starting, policies, later(250)).node;
  assert.ok(!isGated(expired));
  assert.ok(isGated(reconcile(expired, policies, later(370)).node));
});

test("a share of the matched nodes is rounded up", () => {
  const cases = [
    ["10%", 100, 10],
    ["10%", 101, 11],
    ["10%", 1, 1],
    ["7%", 100, 7],
    ["0%", 50, 0],
    ["100%", 3, 3],
    [4, 2, 4],
  ];
  for (const [maxNodes, matched, budget] of cases) assert.equal(budgetOf({ maxNodes }, matched), budget);
});

test("when the policy that closed a node goes, one that shares its key does not take the node for a starting one", () => {
  const other = policy("q", { ...spec, gate: {} });
  const node = closed([...policies, other]);
  const halfOpen = patched(node, reconcile(node, [other], later(130)).patches[0]);
  assert.deepEqual([isGated(halfOpen), isGated(reconcile(halfOpen, [other], later(130)).node)], [true, false]);
});

test("a policy with no room does not call a node open that another with its key has closed", () => {
  const both = [...policies, policy("wider", spec)];
  const result = reconcile(lacking(both).node, both, later(120, { overBudget: ["p"] }));
  assert.deepEqual(
    [isGated(result.node), reasonsIn(result).includes("GateBudgetExhausted"), result.plan.events],
    [true, false, []],
  );
});

test("a node that whileRunning closed counts until its plugin is back, though it has left the policy", () => {
  const left = reconcile(closed(), [], later(130)).node;
  const back = reconcile(healthy(left, 8), [], later(140)).node;
  assert.deepEqual([isGated(left), counts(left), isGated(back), counts(back)], [true, true, false, false]);
});
