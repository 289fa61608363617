// A Node as the guard leaves it at its registration, and what the trial's oracle asks of one.
import assert from "node:assert/strict";
import { test } from "node:test";
import { GATE, GPU, isGated, values } from "../../harness/objects.ts";
import { breaches } from "../../harness/trial/oracle.ts";
import { gpuPod, gpus, later, patched, policy, rawNode, reasonsIn, reconcile, shown } from "../support/planning.ts";

const POLICIES = [policy("p", { ...gpus, gate: {} })];
const created = rawNode({
  ageSeconds: 0,
  resources: { [GPU]: 0 },
  taints: [{ key: GATE, value: "restock", effect: "NoSchedule" }],
});
// No manager owns the status that a Node is created with.
created.metadata.managedFields = [
  { manager: "kubelet", fieldsV1: { "f:status": { "f:capacity": {} } } },
  ...rawNode().metadata.managedFields,
];

test("the guard's zero is not written again, and does not confirm the name", () => {
  const result = reconcile(created, POLICIES, later(1));
  assert.deepEqual(
    [result.plan.changes, result.plan.taintChanges, result.plan.results[0].sighting.reported],
    [[], [], []],
  );
  assert.deepEqual(reasonsIn(result), ["ResourceMissing"]);
});

test("a value that someone patches over the guard's zero is still known for theirs", () => {
  const byHand = patched(created, { status: values({ [GPU]: 2 }) });
  assert.ok(reasonsIn(reconcile(byHand, POLICIES, later(1))).includes("WrongWriter"));
});

test("a pod that got past the guard is named, and one that came after the plugin is not", () => {
  const reported = patched(created, { status: values({ [GPU]: 2 }) }, "kubelet");
  const pods = [gpuPod("old", shown("main", 1)), gpuPod("new", shown("main", 21), { second: 20 })];
  const { plan } = reconcile(reported, POLICIES, later(60, { pods }));
  assert.deepEqual(
    plan.withoutDevice.map(({ pod, certainty }) => [pod.name, certainty]),
    [["old", "possible"]],
  );
});

for (const [story, policies] of [
  ["is gone", []],
  ["has lost its gate", [policy("p", gpus)]],
  ["is in dryRun", [policy("p", { ...gpus, gate: {}, dryRun: true })]],
  ["is broken", [policy("p", { gate: 7 })]],
]) {
  test(`the guard's taint is lifted if its policy ${story} before restock sees the node`, () =>
    assert.ok(!isGated(reconcile(created, policies, later(3600)).node)));
}

const start = (event, pod, facts = {}) => ({ event, selected: true, ...facts, pods: [pod] });
const GUARDED = { recreated: true, newNodeIsGuarded: true };
const DEVICELESS = { runsWithoutDevice: true };
const NAMED = { ...DEVICELESS, accusation: { certainty: "possible" } };
const spared = (resource) => ({ finding: { certainty: "certain", reason: `OutOf${resource}` } });

for (const [story, starts, expected] of [
  ["naming a pod without its device is not enough", [start("reimage", NAMED, GUARDED)], ["past-the-guard"]],
  [
    "a kubelet that registers late is beyond it",
    [start("reimage", DEVICELESS, { ...GUARDED, registeredLate: true })],
    ["limit-registered-late", "limit-registered-late"],
  ],
  ["a static pod need only be named", [start("reimage", { ...NAMED, isStatic: true }, GUARDED)], []],
  [
    "a lost record is no excuse",
    [start("reimage", NAMED), start("restart", DEVICELESS, GUARDED)],
    ["unnamed-without-device"],
  ],
  [
    "it is one for a static pod",
    [start("reimage", NAMED), start("restart", { ...DEVICELESS, isStatic: true }, GUARDED)],
    ["limit-record-lost"],
  ],
  ["a plugin's shortage does not go with the Node", [start("restart", spared(GPU), GUARDED)], ["certain-but-lived"]],
  ["an advertised name's does", [start("restart", spared("a.io/x"), GUARDED)], ["limit-values-go-with-node"]],
]) {
  test(`on a guarded new Node, ${story}`, () =>
    assert.deepEqual(
      breaches(starts).map(({ check, excuse }) => excuse ?? check),
      expected,
    ));
}
