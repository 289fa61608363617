import assert from "node:assert/strict";
import { test } from "node:test";
import { conditionIn, container, DONGLE, isGated, valueIn, values } from "../../harness/objects.ts";
import { describeChange } from "../../src/plan/index.ts";
import {
  dongles,
  patched,
  pod,
  policy,
  rawNode,
  reasonsIn,
  reconcile,
  settled,
  withStatus,
} from "../support/planning.ts";

for (const [destination, spec, options, expected] of [
  ["waitFor is let go with its value", { waitFor: [{ name: DONGLE }] }, {}, "4/4"],
  ["devicePlugins loses restock's value", { devicePlugins: [{ name: DONGLE }] }, {}, "absent"],
  [
    "devicePlugins keeps a value that the kubelet wrote",
    { devicePlugins: [{ name: DONGLE }] },
    { resources: { [DONGLE]: 4 } },
    "4/4",
  ],
  [
    "devicePlugins on a new node is not zeroed under its pod",
    { devicePlugins: [{ name: DONGLE }] },
    { ageSeconds: 1 },
    "absent",
  ],
]) {
  test(`a name that moves to ${destination}`, () => {
    const { node } = reconcile(settled(options, policy("p", dongles(4))), [policy("p", spec)], {
      pods: [pod("user", { requests: { [DONGLE]: 1 } })],
    });
    assert.equal(valueIn(node, DONGLE), expected);
    assert.equal(node.metadata.annotations["restock.dev/advertised"], undefined);
  });
}

for (const [story, pods, expected] of [
  ["goes down at once where no pod holds it", [], "1/1"],
  ["stops at what started pods hold", [pod("user", { requests: { [DONGLE]: 3 } })], "3/3"],
  ["waits until the pods are listed", "interrupted", "4/4"],
]) {
  test(`a lowered value ${story}`, () => {
    const { node } = reconcile(settled({}, policy("p", dongles(4))), [policy("p", dongles(1))], { pods });
    assert.equal(valueIn(node, DONGLE), expected);
  });
}

test("a withdrawal waits for fresh policies, and a restore does not", () => {
  const policies = [policy("p", { ...dongles(4), releaseAfterSeconds: 0 })];
  assert.equal(reconcile(rawNode(), policies).plan.needsFreshPolicies, false);
  assert.equal(reconcile(settled({}, ...policies), []).plan.needsFreshPolicies, true);
});

test("a name is reported if the kubelet had written it, or writes another value, and not if the guard kept restock's", () => {
  const policies = [policy("p", dongles(4))];
  const own = settled({}, ...policies);
  const twice = (node, each = policies) => reasonsIn(reconcile(reconcile(node, each).node, each));
  assert.deepEqual(twice(rawNode({ resources: { [DONGLE]: 8 } })), ["WrongWriter"]);
  assert.deepEqual(twice(withStatus(own, values({ [DONGLE]: 8 }))), ["WrongWriter"]);
  assert.deepEqual(twice(withStatus(own, values({ [DONGLE]: 0 }))), []);
  const guarded = withStatus(own, values({ [DONGLE]: 4 }));
  assert.deepEqual([twice(guarded), twice(guarded, [policy("p", dongles(5))])], [[], []]);
  assert.equal(
    valueIn(reconcile(guarded, [policy("p", { devicePlugins: [{ name: DONGLE }] })]).node, DONGLE),
    "absent",
  );
});

const holder = pod("holder", { requests: { [DONGLE]: 4 } });
const initHolder = pod("holder", { initContainers: [container("init", { [DONGLE]: 4 })] });
const waiting = (more = {}) => [pod("waiting", { requests: { [DONGLE]: 1 }, status: { phase: "Pending" }, ...more })];

for (const [story, kubeletVersion, pods, queued, expected] of [
  ["is withheld from a queue", "v1.30.3", [holder], waiting(), "absent"],
  ["follows the pods with no queue", "v1.34.3", [holder], [], "4/4"],
  [
    "follows the pods if the queue is for other nodes",
    "v1.34.3",
    [holder],
    waiting({ nodeSelector: { pool: "other" } }),
    "4/4",
  ],
  ["follows the pods where the kubelet would not forgive its absence", "v1.30.3", [initHolder], waiting(), "4/4"],
  ["is withheld where it would", "v1.31.0", [initHolder], waiting(), "absent"],
]) {
  test(`a value that is lowered below what pods hold ${story}`, () => {
    const policies = [policy("p", { ...dongles(2), gate: {} })];
    const start = settled({ kubeletVersion, ageSeconds: 1 }, policy("p", dongles(8)));
    const result = reconcile(start, policies, { pods, queued });
    assert.deepEqual(
      [
        valueIn(result.node, DONGLE),
        reasonsIn(result),
        isGated(result.node),
        conditionIn(result.node, "ExtendedResourcesReady").status,
      ],
      [expected, ["Shrinking"], false, expected === "absent" ? "False" : "True"],
    );
    for (const restarting of [{ pods: "interrupted" }, { pods }])
      assert.deepEqual(reconcile(result.node, policies, restarting).plan.changes, []);
    assert.equal(valueIn(reconcile(result.node, policies, { queued }).node, DONGLE), "2/2");
  });
}

test("an absent name waits for the first list of pods, and a zero does not", () => {
  const policies = [policy("p", { ...dongles(2), gate: {} })];
  const listing = { pods: "listing" };
  const absent = reconcile(rawNode({ ageSeconds: 1 }), policies, listing).node;
  assert.deepEqual([valueIn(absent, DONGLE), isGated(absent)], ["absent", false]);
  assert.equal(valueIn(reconcile(absent, policies, { pods: [holder] }).node, DONGLE), "absent");
  assert.equal(valueIn(reconcile(absent, policies, { pods: [holder], queued: [] }).node, DONGLE), "4/4");
  assert.equal(valueIn(reconcile(rawNode({ resources: { [DONGLE]: 0 } }), policies, listing).node, DONGLE), "2/2");
});

test("a change says whether the policy was edited, or the node had lost the value", () => {
  const node = settled({}, policy("p", dongles(4)));
  const why = (from, quantity) => describeChange(reconcile(from, [policy("p", dongles(quantity))]).plan.changes[0]);
  assert.match(why(node, 8), /4\/4 -> 8\/8 \(the policy p has changed its quantity\)/);
  assert.match(why(patched(node, { status: values({ [DONGLE]: 0 }) }), 4), /\(the policy p declares it\)/);
});

test("a value whose label has gone is put back after a 0, and its policy goes on saying so", () => {
  const policies = [policy("p", { advertise: [{ name: DONGLE, fromLabel: "count" }] })];
  const served = reconcile(rawNode({ labels: { pool: "n", count: "4" } }), policies).node;
  let node = patched(served, { metadata: { labels: { count: null } } });
  for (const time of [1, 2]) {
    const result = reconcile(withStatus(node, values({ [DONGLE]: 0 })), policies);
    assert.deepEqual([valueIn(result.node, DONGLE), reasonsIn(result)], ["4/4", ["MissingLabel"]], `time ${time}`);
    node = result.node;
  }
});
