import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { GPU, isGated, ownedBy, valueIn, values } from "../../harness/objects.ts";
import { preflight } from "../../src/cli/commands/preflight/query.ts";
import { status } from "../../src/cli/commands/status/query.ts";
import { explain } from "../../src/kubelet/explain.ts";
import { describeChange } from "../../src/plan/index.ts";
import {
  gpuPod,
  inputFor,
  later,
  NOW,
  patched,
  pod,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  SECOND,
  settled,
  shown,
  stamp,
  withStatus,
} from "../support/planning.ts";

const recovery = { deleteRefusedPods: true, evictPodsWithoutDevice: true };
const policies = [policy("p", { devicePlugins: [{ name: GPU }], gate: { timeoutSeconds: 100 }, recovery })];
const annotated = (node, text) => patched(node, { metadata: { annotations: { [STAND_IN]: text } } });
const REPORT = { version: "0.4.0", enabled: true, resources: ["example.com/*"], outcome: "answered", kept: 2 };
const reporting = (node, bootID, more = {}) =>
  annotated(node, JSON.stringify({ bootID, ...REPORT, leftAt: stamp(NOW + 3 * SECOND), ...more }));
const at = (node, second, ...pods) => reconcile(node, policies, later(second, { pods }));
const look = ({ node }) => [valueIn(node, GPU), isGated(node)];
const counting = (node, count) => withStatus(node, values({ [GPU]: count }));
const named = ({ plan }) => plan.withoutDevice.map(({ pod, certainty }) => `${pod.name} ${certainty}`);

const plain = settled({ resources: { [GPU]: 8 } }, ...policies);
const installed = reporting(plain, "first");
const answering = (node) => withStatus(node, values({ [GPU]: 2, [STAND_IN]: 1 }));
const hungUp = (node) =>
  withStatus(node, { capacity: { [GPU]: "2", [STAND_IN]: "1" }, allocatable: { [GPU]: "0", [STAND_IN]: "0" } });
const booted = at(rebooted(installed), 0).node;
const duringTurn = at(answering(booted), 1).node;
const disconnected = hungUp(reporting(duringTurn, "second", { registered: [GPU] }));
const left = at(disconnected, 3).node;
const waiting = gpuPod("job", { name: "main", state: { waiting: {} } });
const refused = pod("refused", {
  requests: { [GPU]: 1 },
  metadata: ownedBy("ReplicaSet", "rs"),
  status: { phase: "Failed", reason: `OutOf${GPU}` },
});

const messagesIn = ({ plan }) => plan.results.flatMap(({ problems }) => problems.map(({ message }) => message)).join();

test("no count is believed while the marker is allocatable, and the next one is, with no report and no second strip", () => {
  const silent = hungUp(duringTurn);
  const steps = [at(duringTurn, 2), at(duringTurn, 99), at(silent, 10), at(counting(silent, 8), 20)];
  assert.deepEqual(steps.map(look), [
    ["2/2", true],
    ["2/2", true],
    ["2/0", true],
    ["8/8", false],
  ]);
  assert.deepEqual(
    steps.flatMap(({ plan }) => plan.changes),
    [],
  );
  assert.match(messagesIn(steps[0]), /the stand-in is answering/);
});

test("that holds under waitFor too, but not for a resource that no plugin can have", () => {
  const stateUnder = (spec) => reconcile(duringTurn, [policy("q", spec)], later(2)).plan.results[0].state;
  const dongles = { advertise: [{ name: "example.com/dongle", quantity: 1 }] };
  assert.deepEqual([{ waitFor: [{ name: GPU }] }, { waitFor: [{ name: "cpu" }] }, dongles].map(stateUnder), [
    "waiting",
    "ready",
    "ready",
  ]);
});

for (const [what, node] of [
  ["no stand-in", plain],
  ["a report that cannot be read", annotated(plain, "{")],
  ["the report of a stand-in that has been removed", installed],
  ["the report of a stand-in for another name", reporting(plain, "first", { resources: ["other.com/x"] })],
]) {
  test(`with ${what}, a boot has one strip, and its first count is believed`, () => {
    const back = at(counting(at(rebooted(node), 0).node, 8), 1);
    assert.deepEqual([look(back), back.plan.changes, at(back.node, 1000).plan.changes], [["8/8", false], [], []]);
  });
}

test("no Event quotes its count as the node's", () => {
  for (const node of [answering(rebooted(installed)), hungUp(rebooted(installed))])
    assert.deepEqual(at(node, 0).plan.changes.map(describeChange), [
      `${GPU}: unknown -> 0/0 (the node rebooted or was reimaged)`,
    ]);
  const allHealthy = [policy("p", { devicePlugins: [{ name: GPU, allHealthy: true }] })];
  assert.equal(messagesIn(reconcile(left, allHealthy, later(10))), `${GPU}: no device is healthy`);

  const waitFor = [policy("w", { waitFor: [{ name: GPU }] })];
  const seen = reconcile(answering(rebooted(settled({ resources: { [GPU]: 8 } }, ...waitFor))), waitFor).node;
  const { plan } = reconcile(hungUp(seen), waitFor, later(10));
  assert.deepEqual([plan.losses, plan.events], [[], []]);
});

test("the record of 0.3.0 is read whole, and loses only what it kept of the stand-in", () => {
  const state = JSON.parse(booted.metadata.annotations["restock.dev/state"]);
  const old = { ...state, standInSince: stamp(NOW), takenFromStandIn: [GPU] };
  const stored = patched(booted, { metadata: { annotations: { "restock.dev/state": JSON.stringify(old) } } });
  const { node, plan } = at(stored, 0);
  assert.deepEqual([JSON.parse(node.metadata.annotations["restock.dev/state"]), plan.changes], [state, []]);
  const oldReport = {
    bootID: "second",
    resources: [GPU],
    registered: [GPU],
    leftAt: stamp(NOW),
    stayed: { counts: {} },
  };
  assert.ok(reasonsIn(at(annotated(stored, JSON.stringify(oldReport)), 10, waiting)).includes("PodHeld"));
});

describe("the marker", () => {
  const marker = ({ node }) => valueIn(node, STAND_IN);

  test("that is still allocatable two minutes after a boot loses its capacity, and the kubelet decides the rest", () => {
    const [early, due] = [at(duringTurn, 119), at(duringTurn, 120)];
    assert.deepEqual([marker(early), early.plan.wakeAt, marker(due)], ["1/1", NOW + 120 * SECOND, "0/1"]);
    const again = at(due.node, 121);
    assert.deepEqual([again.plan.changes, again.plan.results[0].state], [[], "waiting"]);
    assert.equal(
      at(withStatus(counting(due.node, 8), { allocatable: { [STAND_IN]: "0" } }), 130).plan.results[0].state,
      "ready",
    );
  });

  test("is deleted after ten minutes at 0/0", () => {
    const { node } = at(withStatus(counting(left, 8), values({ [STAND_IN]: 0 })), 300);
    assert.deepEqual([at(left, 1000), at(node, 899), at(node, 900)].map(marker), ["1/0", "0/0", "absent"]);
    assert.doesNotMatch(JSON.stringify(at(node, 900).node.metadata.annotations["restock.dev/state"]), /stand-in/);
  });

  test("is no plugin's name, to a policy or to status", () => {
    for (const spec of [
      { devicePlugins: [{ name: "restock.dev/*" }] },
      { devicePlugins: [{ name: STAND_IN }] },
      { advertise: [{ name: STAND_IN, quantity: 5 }] },
    ]) {
      const greedy = [policy("q", spec)];
      const { node } = reconcile(hungUp(rawNode()), greedy);
      assert.equal(marker(reconcile(answering(rebooted(node)), greedy, later(1))), "1/1");
    }
    assert.deepEqual(status(inputFor(duringTurn, policies)).undeclared, []);
  });
});

test("its leaving is no loss, and its count starts no recovery", () => {
  const removed = (node) => at(node, 20, refused).plan.recoveries.length;
  assert.deepEqual([duringTurn, counting(left, 8)].map(removed), [0, 1]);
  assert.deepEqual(at(at(disconnected, 10).node, 90).plan.losses, []);
});

test("a pod is held until its plugin reports, and is neither accused nor removed when it then starts", () => {
  const held = at(disconnected, 10, waiting);
  assert.deepEqual([reasonsIn(held).includes("PodHeld"), named(held), held.plan.recoveries], [true, [], []]);
  assert.deepEqual(status(inputFor(held.node, policies, later(10, { pods: [waiting] }))).heldPods, [
    { namespace: "default", name: "job", resource: GPU },
  ]);

  const started = gpuPod("job", shown("main", 50, { restartCount: 1 }));
  const back = at(counting(held.node, 8), 55, started);
  assert.deepEqual([reasonsIn(back), named(at(back.node, 200, started))], [[], []]);
  // A plugin that goes away later holds nothing back.
  assert.ok(!reasonsIn(at(counting(back.node, 0), 300, waiting)).includes("PodHeld"));
});

test("a pod whose device did not come back may run without it, and a later pod of its name does not", () => {
  const lostDevices = [{ namespace: "default", name: "job", resource: GPU }];
  const node = reporting(counting(left, 7), "second", { registered: [GPU], lostDevices });
  const run = shown("main", 50, { restartCount: 1 });
  assert.deepEqual(
    [gpuPod("job", run), gpuPod("job", run, { second: 40 })].map((each) => named(at(node, 100, each))),
    [["job possible"], []],
  );
});

const plugin = pod("plugin", {
  metadata: ownedBy("DaemonSet", "plugin"),
  volumes: [{ name: "sockets", hostPath: { path: "/var/lib/kubelet/device-plugins" } }],
});
const mirror = { metadata: { annotations: { "kubernetes.io/config.mirror": "x" } } };

const asIf = (more) => reporting(plain, "first", more);

for (const [story, node, options, expected] of [
  ["that the stand-in covers may live", installed, {}, /^possible .*at the last boot it kept 2 pods.*--strict=false/],
  ["is covered, though it was too late once", asIf({ outcome: "late", kept: 0 }), {}, /^possible .*was too late/],
  ["is covered before the first boot", asIf({ outcome: "installed" }), {}, /^possible .*yet to see a boot/],
  ["is lost with no stand-in", plain, {}, /^certain (?!.*stand-in)/],
  ["is lost if it did not run in this boot", reporting(plain, "earlier"), {}, /^certain .*not reported since the last/],
  ["is lost if it is for another name", asIf({ resources: ["a.io/b"] }), {}, /^certain .*not told to answer/],
  ["is lost if it will not run", asIf({ enabled: false }), {}, /^certain .*run by hand/],
  ["is lost if it stood aside", asIf({ outcome: "aside", reason: "no room" }), {}, /^certain .*stood aside: no room/],
  ["is lost if the kubelet came first", asIf({ outcome: "after-kubelet" }), {}, /^certain .*--kubelet-unit/],
  ["is lost under the stand-in of 0.3.0", asIf({ version: undefined }), {}, /^certain .*upgrade it/],
  ["that never restarts is lost all the same", installed, { restartPolicy: "Never" }, /^certain (?!.*stand-in)/],
  ["that is static races the stand-in", installed, mirror, /^possible (?!.*stand-in)/],
  ["that requests 0 is lost if no pod holds a device", installed, { requests: { [GPU]: 0 } }, /^certain .*requests 0/],
]) {
  test(`at a reboot, a pod ${story}`, () => {
    const pods = [plugin, gpuPod("job", shown("main", -100), options)];
    const [refusal, ...others] = preflight(inputFor(node, policies, { pods }), "reboot").refusals;
    assert.match(`${refusal.certainty} ${explain("n", refusal).message}`, expected);
    assert.deepEqual(others, []);
  });
}

test("a request of 0 costs nothing on a node that has no such plugin", () => {
  const pods = [gpuPod("job", shown("main", -100), { requests: { [GPU]: 0 }, metadata: ownedBy("ReplicaSet", "r") })];
  assert.deepEqual(preflight(inputFor(rawNode(), [], { pods }), "reboot").refusals, []);
});
