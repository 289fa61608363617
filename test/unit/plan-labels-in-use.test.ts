import assert from "node:assert/strict";
import { test } from "node:test";
import { requiring } from "../../harness/objects.ts";
import { cleanup } from "../../src/cli/commands/cleanup/query.ts";
import {
  inputFor,
  later,
  NOTHING,
  NOW,
  patched,
  pod,
  policy,
  reconcile,
  SECOND,
  settled,
} from "../support/planning.ts";

const LIST = "restock.dev/labels-in-use";
const POLICIES = [policy("p", { releaseAfterSeconds: 0 })];
const labels = { pool: "n", hpc: "true", zone: "a", cards: "8", "kubernetes.io/os": "linux" };
const idle = settled({ labels }, ...POLICIES);
const job = pod("job", { nodeSelector: { hpc: "true" } });
const zoned = pod("zoned", { nodeSelector: { zone: "a" } });
const busy = reconcile(idle, POLICIES, { pods: [job] }).node;
const listIn = ({ node }) => node.metadata.annotations[LIST];

const rule = (key, operator, ...values) => ({ key, operator, values });
const anyOf = (...terms) => ({ affinity: requiring(...terms.map((matchExpressions) => ({ matchExpressions }))) });
const HPC = { nodeSelector: { hpc: "true" } };
const PINNED = { affinity: requiring({ matchFields: [rule("metadata.name", "In", "n")] }) };
const ownedBy = (kind) => ({ metadata: { ownerReferences: [{ kind, controller: true }] } });
const CORDON = { tolerations: [{ key: "node.kubernetes.io/unschedulable", operator: "Exists", effect: "NoSchedule" }] };

for (const [story, spec, expected] of [
  ["no selector", {}, undefined],
  ["a nodeSelector", { nodeSelector: { zone: "a", hpc: "true" } }, "hpc=true,zone=a"],
  ["In and Gt", anyOf([rule("zone", "In", "b", "a"), rule("cards", "Gt", "4")]), "cards=8,zone=a"],
  ["Exists", anyOf([rule("zone", "Exists")]), "zone"],
  ["NotIn and DoesNotExist", anyOf([rule("zone", "NotIn", "b"), rule("x", "DoesNotExist")]), undefined],
  ["two terms that both hold", anyOf([rule("zone", "In", "a")], [rule("hpc", "Exists")]), undefined],
  ["two terms of which one holds", anyOf([rule("zone", "In", "b")], [rule("hpc", "Exists")], []), "hpc"],
  ["a label in every term", anyOf([rule("hpc", "Exists"), rule("zone", "Exists")], [rule("hpc", "Exists")]), "hpc"],
  ["a label that is wrong already", { nodeSelector: { zone: "b", constructor: "x", hpc: "true" } }, "hpc=true"],
  ["a label that the kubelet writes back", { nodeSelector: { "kubernetes.io/os": "linux" } }, undefined],
  ["a DaemonSet as its owner", { ...HPC, ...PINNED, ...CORDON, ...ownedBy("DaemonSet") }, undefined],
  ["another owner that pins it", { ...HPC, ...PINNED, ...ownedBy("StatefulSet") }, "hpc=true"],
  ["its work done", { ...HPC, status: { phase: "Succeeded" } }, undefined],
  ["its deletion under way", { ...HPC, metadata: { deletionTimestamp: "2026-06-01T12:00:00Z" } }, undefined],
]) {
  test(`a pod with ${story} lists ${expected ?? "nothing, and causes no write"}`, () => {
    const result = reconcile(idle, POLICIES, { pods: [pod("job", spec)] });
    assert.equal(listIn(result), expected);
    if (!expected) assert.deepEqual(result.patches, NOTHING);
  });
}

test("the list grows at once, and a controller that saw no pod go shrinks it ten minutes after its last change", () => {
  const grown = reconcile(busy, POLICIES, later(60, { pods: [zoned] }));
  assert.equal(listIn(grown), "hpc=true,zone=a");
  assert.equal(grown.plan.wakeAt, NOW + 660 * SECOND);
  assert.deepEqual(reconcile(grown.node, POLICIES, later(659)).patches, NOTHING);
  assert.equal(listIn(reconcile(grown.node, POLICIES, later(660, { pods: [zoned] }))), "zone=a");

  const emptied = reconcile(grown.node, POLICIES, later(660));
  assert.deepEqual(emptied.node.metadata.annotations, idle.metadata.annotations);
  assert.equal(emptied.plan.needsFreshPolicies, false);
});

test("a label that stays in use is never written again", () => {
  const { patches, plan } = reconcile(busy, POLICIES, later(86_400, { pods: [job] }));
  assert.deepEqual([patches, plan.wakeAt], [NOTHING, undefined]);
});

/** Plans each minute as one controller does, which remembers what its last plan found. Gives the minutes with a write. */
function writesOver(minutes, podsAt) {
  let [node, unusedLabels] = [idle, undefined];
  return Array.from({ length: minutes }, (_, minute) => minute).filter((minute) => {
    const pods = podsAt(minute);
    const result = reconcile(node, POLICIES, later(minute * 60, { pods, unusedLabels }));
    if (pods.includes(job)) assert.match(listIn(result), /hpc=true/);
    [node, unusedLabels] = [result.node, result.plan.unusedLabels];
    return result.patches[0] !== undefined;
  });
}

for (const [story, podsAt, expected] of [
  ["a pod in every other minute", (minute) => (minute % 2 ? [job] : []), [1]],
  ["a pod in every tenth minute", (minute) => (minute % 10 ? [] : [job]), [0]],
  ["a pod that ends after half an hour", (minute) => (minute < 30 ? [job] : []), [0, 40]],
  ["one pod, and then others' churn", (minute) => [[job, zoned], [], [zoned]][minute && 1 + (minute % 2)], [0, 11]],
  ["a gap in the watch of pods", (minute) => (minute === 0 ? [job] : minute === 5 ? "interrupted" : []), [0, 11]],
]) {
  test(`with ${story}, the list is written in the minutes ${expected}`, () =>
    assert.deepEqual(writesOver(120, podsAt), expected));
}

test("each unused label wakes the node at its own time", () => {
  const both = reconcile(busy, POLICIES, { pods: [job, zoned] }).node;
  const { plan } = reconcile(both, POLICIES, later(900, { unusedLabels: new Map([["zone=a", NOW + 800 * SECOND]]) }));
  assert.equal(plan.wakeAt, NOW + 1400 * SECOND);
});

test("what the node does not carry leaves the list at once, be it a lost label or a forged entry", () => {
  const forged = patched(busy, { metadata: { annotations: { [LIST]: "hpc=true,zone=b,,constructor,zone=a=b" } } });
  assert.equal(listIn(reconcile(forged, POLICIES)), "hpc=true");
  assert.equal(listIn(reconcile(patched(busy, { metadata: { labels: { hpc: "no" } } }), POLICIES)), undefined);
});

test("the list is bounded, and pods that need more than fits do not make it churn", () => {
  const many = (prefix) => Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`${prefix}${index}`, "x"]));
  const node = patched(idle, { metadata: { labels: { ...many("a"), ...many("b") } } });
  const first = reconcile(node, POLICIES, { pods: [pod("b", { nodeSelector: many("b") })] });
  assert.ok(listIn(first).length < 12_000 && listIn(first).split(",").length > 200);
  assert.deepEqual(reconcile(first.node, POLICIES, { pods: [pod("a", { nodeSelector: many("a") })] }).patches, NOTHING);
});

for (const [story, policies, world, expected] of [
  ["the pods are not listed yet", POLICIES, { pods: "interrupted" }, "hpc=true"],
  ["a cache is stale", POLICIES, { staleKinds: ["nodes"] }, "hpc=true"],
  ["the policy is in dryRun", [policy("p", { dryRun: true })], {}, "hpc=true"],
  ["pods are no longer watched", POLICIES, { pods: "off" }, undefined],
  ["the node is released", [], { pods: [job] }, undefined],
]) {
  test(`when ${story}, the list ${expected ? "stays" : "goes"}`, () =>
    assert.equal(listIn(reconcile(busy, policies, later(3600, world))), expected));
}

test("cleanup removes the list", () => assert.equal(cleanup(inputFor(busy, [])).annotations[LIST], null));
