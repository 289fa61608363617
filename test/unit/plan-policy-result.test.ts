import assert from "node:assert/strict";
import { test } from "node:test";
import { DONGLE } from "../../harness/objects.ts";
import { dongles, gpus, later, policy, rawNode, rebooted, reconcile, settled } from "../support/planning.ts";

const summary = ({ plan }) =>
  plan.results.map(({ policy, state, problems }) => [policy.name, state, ...problems.map(({ reason }) => reason)]);
const PAUSED = { "restock.dev/paused": "true" };

test("on a paused node, only the policy whose value is not written waits", () => {
  const policies = [policy("a", dongles(4)), policy("b", { waitFor: [{ name: "cpu" }] })];
  assert.deepEqual(summary(reconcile(rawNode({ annotations: PAUSED }), policies)), [
    ["a", "waiting", "Paused"],
    ["b", "ready"],
  ]);
});

test("on a paused node, only the policy with the gate reports the taint that is not added", () => {
  const policies = [policy("a", { waitFor: [{ name: DONGLE }], gate: {} }), policy("b")];
  assert.deepEqual(summary(reconcile(rawNode({ annotations: PAUSED, ageSeconds: 1 }), policies)), [
    ["a", "waiting", "ResourceMissing", "Paused"],
    ["b", "ready"],
  ]);
});

for (const [subject, expected] of [
  [{ kind: "resource", name: DONGLE }, ["advertises"]],
  [{ kind: "resource", name: "akri.sh/cam" }, ["pattern"]],
  [{ kind: "taints" }, ["gated"]],
  [{ kind: "record" }, ["advertises", "gated", "pattern"]],
]) {
  test(`a fight over ${subject.name ?? `the ${subject.kind}`} is reported by the policies that it concerns`, () => {
    const policies = [
      policy("advertises", dongles(1)),
      policy("gated", { gate: {} }),
      policy("pattern", { devicePlugins: [{ name: "akri.sh/*" }] }),
    ];
    const results = summary(reconcile(rawNode(), policies, { contests: [{ subject, backedOff: false }] }));
    assert.deepEqual(
      results.filter((result) => result.includes("Contested")).map(([name]) => name),
      expected,
    );
  });
}

test("a waiting node is in its grace period for the timeout after it is made or boots", () => {
  const policies = [policy("p", gpus)];
  const inGrace = (node, seconds) => reconcile(node, policies, later(seconds)).plan.results[0].inGracePeriod;
  const booted = reconcile(rebooted(settled({}, ...policies)), policies).node;
  assert.deepEqual(
    [inGrace(rawNode(), 0), inGrace(rawNode({ ageSeconds: 0 }), 899), inGrace(booted, 899), inGrace(booted, 900)],
    [false, true, true, false],
  );
});
