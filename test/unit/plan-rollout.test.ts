import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE, valueIn, values } from "../../harness/objects.ts";
import { editsOf } from "../../src/api/edits.ts";
import { isChange, isRisk, plan } from "../../src/cli/commands/plan/query.ts";
import {
  dongles,
  inputFor,
  NOTHING,
  NOW,
  patched,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  stamp,
} from "../support/planning.ts";

const spread = (quantity, more = {}) => policy("p", { ...dongles(quantity), rolloutSeconds: 1000, ...more });
const named = (name, node = rawNode()) => ({ ...node, metadata: { ...node.metadata, name } });

/** Nodes at 4, and the policy's status, as the controller keeps them. */
function fleetOf(size) {
  const settled = reconcile(rawNode(), [spread(4)]).node;
  let nodes = Array.from({ length: size }, (_, index) => named(`gpu-${index}`, settled));
  let edits = editsOf(spread(4), [], NOW - 5 * SECOND);
  const written = new Set();
  return {
    written,
    /** Plans every node at that second, and gives how many have each value. */
    at(second, current) {
      const now = NOW + second * SECOND;
      edits = editsOf(current, edits, now);
      const counts = {};
      nodes = nodes.map((before) => {
        const { node, patches } = reconcile(before, [current], { now, edits: new Map([["p", edits]]) });
        if (patches.some(Boolean)) written.add(node.metadata.name);
        const value = Number.parseInt(valueIn(node, DONGLE), 10);
        counts[value] = (counts[value] ?? 0) + 1;
        return node;
      });
      return counts;
    },
  };
}

const assertNear = (actual, expected) => assert.ok(Math.abs(actual - expected) <= 20, `${actual} for ${expected}`);

test("on 500 nodes a change is spread evenly, and an edit of another field does not start it again", () => {
  const fleet = fleetOf(500);
  assert.deepEqual(fleet.at(0, spread(8)), { 4: 500 });
  for (const second of [250, 500, 750]) assertNear(fleet.at(second, spread(8, { priority: second }))[8], second / 2);
  assert.deepEqual(fleet.at(1001, spread(8)), { 8: 500 });
});

test("a second edit is spread over the whole time again, and each node keeps what it has until then", () => {
  const fleet = fleetOf(500);
  fleet.at(0, spread(8));
  const halfway = fleet.at(500, spread(8));
  assert.deepEqual(fleet.at(500, spread(16)), halfway);
  const later = fleet.at(750, spread(16));
  assertNear(later[16], 125);
  assert.equal(later[4], halfway[4]);
  assert.deepEqual(fleet.at(1501, spread(16)), { 16: 500 });
});

test("undone after a tenth of the time, a tenth of the nodes were ever written, and a redo is spread again", () => {
  const fleet = fleetOf(500);
  fleet.at(0, spread(400));
  fleet.at(100, spread(400));
  assert.deepEqual(fleet.at(100, spread(4)), { 4: 500 });
  assertNear(fleet.written.size, 50);
  assert.deepEqual(fleet.at(5000, spread(400)), { 4: 500 });
});

test("undoing is immediate after two wrong edits, and after a rollout has ended", () => {
  const fleet = fleetOf(40);
  fleet.at(0, spread(400));
  fleet.at(500, spread(400));
  fleet.at(500, spread(40));
  assert.deepEqual(Object.keys(fleet.at(700, spread(40))), ["4", "40", "400"]);
  assert.deepEqual(fleet.at(700, spread("4000m")), { 4: 40 });
  fleet.at(800, spread(8));
  assert.deepEqual(fleet.at(9000, spread(8)), { 8: 40 });
  assert.deepEqual(fleet.at(9000, spread(4)), { 4: 40 });
});

test("undoing a typo in the middle of a rollout takes the typo back at once, and resumes that rollout", () => {
  const fleet = fleetOf(100);
  fleet.at(0, spread(8));
  fleet.at(300, spread(8));
  fleet.at(300, spread(800));
  assert.ok(fleet.at(500, spread(800))[800] > 0);
  const undone = fleet.at(500, spread(8));
  assert.deepEqual(Object.keys(undone), ["4", "8"]);
  assertNear(undone[8], 50);
});

for (const [story, between] of [
  ["its correction has been rolled out", (fleet) => fleet.at(2000, spread(8))],
  ["its correction was paused by dryRun", (fleet) => fleet.at(1050, spread(8, { dryRun: true }))],
]) {
  test(`a typo that was given up halfway is spread again if it returns after ${story}`, () => {
    const fleet = fleetOf(40);
    fleet.at(0, spread(400));
    fleet.at(100, spread(8));
    between(fleet);
    assert.equal(fleet.at(90_000, spread(400))[400], undefined);
  });
}

test("a rollout that is under way is no news to the plan of another policy, and no risk to its own", () => {
  const edits = new Map([["p", editsOf(spread(16), [], NOW)]]);
  const inputs = [inputFor(reconcile(rawNode(), [spread(4)]).node, [spread(16)], { edits })];
  const verdictOn = (applied) => {
    const [node] = plan(inputs, { applied: [applied], prune: false, daemonSets: [] });
    return [isChange(node), isRisk(node)];
  };
  assert.deepEqual(verdictOn(policy("other")), [false, false]);
  assert.deepEqual(verdictOn(spread(16)), [true, false]);
  assert.deepEqual(verdictOn(spread(160)), [true, true]);
});

test("time in dryRun does not count, and rolloutSeconds: 0 finishes at once", () => {
  const fleet = fleetOf(40);
  fleet.at(0, spread(8));
  const halfway = fleet.at(500, spread(8));
  fleet.at(500, spread(8, { dryRun: true }));
  assert.deepEqual(fleet.at(9000, spread(8)), halfway);
  assert.deepEqual(fleet.at(9000, spread(8, { rolloutSeconds: 0 })), { 8: 40 });
});

test("until its turn a node is ready at its old value, and is restored to it", () => {
  const current = [spread(8, { gate: {} })];
  const node = reconcile(rawNode(), [spread(4, { gate: {} })]).node;
  const { plan, patches } = reconcile(node, current);
  assert.deepEqual(patches, NOTHING);
  const [{ state, slots }] = plan.results;
  assert.deepEqual([state, slots], ["ready", [{ resource: DONGLE, from: 4, to: 8, at: plan.wakeAt }]]);
  const restored = reconcile(rebooted(patched(node, { status: values({ [DONGLE]: 0 }) })), current).node;
  assert.deepEqual([valueIn(restored, DONGLE), restored.spec.taints ?? []], ["4/4", []]);
});

test("a node with no recorded value never waits, and one that a renamed policy takes over does", () => {
  assert.equal(valueIn(reconcile(rawNode(), [spread(8)]).node, DONGLE), "8/8");
  const node = reconcile(rawNode(), [policy("old", dongles(4))]).node;
  assert.equal(valueIn(reconcile(node, [spread(8)]).node, DONGLE), "4/4");
});

test("a policy that another overrules on a node is not waiting for it", () => {
  const override = policy("override", { ...dongles(2), priority: 1 });
  const node = reconcile(rawNode(), [spread(4), override]).node;
  const { results } = reconcile(node, [spread(8), override]).plan;
  assert.deepEqual(
    results.map(({ slots }) => slots),
    [[], []],
  );
});

test("the list of edits stays short, keeps the value that all nodes had, and drops a time in the future", () => {
  let edits = editsOf(spread(4), [], NOW - 5000 * SECOND);
  for (let quantity = 5; quantity <= 12; quantity++) edits = editsOf(spread(quantity), edits, NOW);
  assert.deepEqual(
    edits.map(({ source }) => source),
    [4, 10, 11, 12].map((quantity) => `quantity: ${quantity}`),
  );
  const ahead = [{ name: DONGLE, source: "quantity: 4", editedAt: stamp(NOW + 86_400 * SECOND) }];
  assert.equal(Date.parse(editsOf(spread(4), ahead, NOW)[0].editedAt), NOW + SECOND);
});

test("going back is an undo for a day after a rollout has ended, and later a rollout of its own", () => {
  const fourAfter = (seconds) => {
    const fleet = fleetOf(100);
    fleet.at(0, spread(8));
    fleet.at(1001, spread(8));
    return fleet.at(seconds, spread(4));
  };
  assert.deepEqual([fourAfter(86_000), fourAfter(30 * 86_400)], [{ 4: 100 }, { 8: 100 }]);
});
