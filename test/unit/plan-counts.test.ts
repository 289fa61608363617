// The default minimum, and the pattern `*`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { conditionIn, DONGLE, GPU, isGated, sliceObject, valueIn, values } from "../../harness/objects.ts";
import { confirmedPluginsOf } from "../../src/api/policy.ts";
import { slimSlice } from "../../src/model/dra.ts";
import {
  dongles,
  later,
  patched,
  pod,
  policy,
  rawNode,
  reasonsIn,
  rebooted,
  reconcile,
  settled,
  withReady,
  withStatus,
} from "../support/planning.ts";

const MIG = "example.com/mig-1g";
const ALL = { devicePlugins: [{ name: "*" }] };
const EXACT = { devicePlugins: [{ name: GPU }] };

const has =
  (count, name = GPU) =>
  (node) =>
    withStatus(node, values({ [name]: count }));
const boot = (id) => (node) => rebooted(node, id);
const accepts = (text) => (node) => patched(node, { metadata: { annotations: { "restock.dev/release-now": text } } });
const nothing = (node) => node;
const conditionOn = (node) => conditionIn(node, "ExtendedResourcesReady");

/** Plays `[second, edit]` on a node that has 8 GPUs. A number stands for the plugin's report. */
function play(specs, steps, world = {}) {
  const policies = [specs].flat().map((spec, index) => policy(`p${index}`, spec));
  let node = settled({ resources: { [GPU]: 8 } }, ...policies);
  const events = [];
  for (const [second, edit] of steps) {
    const next = reconcile((typeof edit === "number" ? has(edit) : edit)(node), policies, later(second, world));
    events.push(...next.plan.events);
    node = next.node;
  }
  return { node, events, lacks: conditionOn(node).status === "True" ? "nothing" : conditionOn(node).message };
}

const SHORT = /^example.com\/gpu: 7 of 8 allocatable; .* run restock release n$/;
const READY = /^nothing$/;
// biome-ignore format: one history to a line
const HISTORIES = [
  ["comes back whole", [[1, boot("b")], [9, 8]], READY],
  ["comes back short", [[1, boot("b")], [9, 7], [90_000, nothing]], SHORT],
  ["comes back short twice", [[1, boot("b")], [9, 7], [5000, boot("c")], [5009, 7], [9000, nothing]], SHORT],
  ["comes back short, and gets its device again", [[1, boot("b")], [9, 7], [5000, 8]], READY],
  ["comes back short, and is accepted", [[1, boot("b")], [9, 7], [10, accepts(`${GPU}=7`)], [20, boot("c")], [29, 7]], READY],
  ["is accepted at 7, but has booted meanwhile", [[1, boot("b")], [2, accepts(`${GPU}=7`)], [9, 6]], /6 of 7/],
  ["gains devices just before its boot", [[1, 9], [2, boot("b")], [9, 8]], /8 of 9/],
  ["has just lost a card", [[1, 7], [600, nothing]], SHORT],
  ["lost a card ten minutes ago", [[1, 7], [601, nothing], [700, boot("b")], [709, 7]], READY],
  ["lost a card nine minutes before its boot", [[1, 7], [541, boot("b")], [550, 7], [2000, nothing]], SHORT],
  ["loses more at its shutdown", [[1, 7], [599, 1], [602, boot("b")], [609, 7]], SHORT],
  ["has a plugin that died long before the boot", [[1, 0], [3000, boot("b")], [3009, 7]], SHORT],
  ["showed more while it was not Ready", [[1, (node) => has(9)(withReady(node, "False"))], [2, (node) => has(8)(withReady(node, "True"))]], READY],
  ["showed the stand-in's count", [[1, (node) => has(9)(has(1, STAND_IN)(node))], [2, (node) => has(8)(has(0, STAND_IN)(node))]], READY],
];
for (const [story, steps, expected] of HISTORIES)
  for (const spec of [ALL, EXACT])
    test(`under ${spec.devicePlugins[0].name}, a node that ${story}`, () =>
      assert.match(play(spec, steps).lacks, expected));

const SHORT_BOOT = [
  [1, boot("b")],
  [9, 7],
];

test("a minimum that is given replaces what the node had, in whichever policy", () => {
  const given = { devicePlugins: [{ name: GPU, minimum: 4 }] };
  for (const specs of [given, [ALL, given], [EXACT, given]]) assert.match(play(specs, SHORT_BOOT).lacks, READY);
});

test("a gate opens only when the node has what it had", () => {
  const gated = { ...ALL, gate: {} };
  assert.deepEqual(
    [SHORT_BOOT, [...SHORT_BOOT, [10, 8]]].map((steps) => isGated(play(gated, steps).node)),
    [true, false],
  );
});

const reasonsOf = ({ events }) => events.map(({ reason }) => reason);

test("a GPU that is split at a boot is reported once, with the way to accept it", () => {
  const split = [
    [1, boot("b")],
    [9, has(56, MIG)],
    [901, nothing],
    [5000, nothing],
    [90_000, nothing],
  ];
  const before = play(ALL, split);
  assert.deepEqual(reasonsOf(before), ["BootFinished"]);
  for (const text of [before.lacks, before.events[0].note]) assert.match(text, /gpu: 0 of 8 .* restock release n/);
  const accepted = [...split, [90_001, accepts(`${GPU}=0`)], [90_002, boot("c")]];
  assert.match(play(ALL, accepted).lacks, /^example.com\/mig-1g: 0 of 56[^;]*;[^;]*$/);
  assert.match(play(ALL, [...accepted, [90_009, has(56, MIG)]]).lacks, READY);
});

test("a name that stops on a running node is forgotten after an hour, under a pattern, unless a pod requests it", () => {
  const stopped = [
    [1, 0],
    [61, nothing],
    [3600, nothing],
  ];
  assert.match(play(ALL, stopped).lacks, /0 of 8/);
  const anHour = [...stopped, [3601, nothing], [9000, nothing]];
  const forgotten = play(ALL, anHour);
  assert.deepEqual([forgotten.lacks, reasonsOf(forgotten)], ["nothing", ["ResourceLost", "ResourceForgotten"]]);
  assert.match(play(ALL, [...anHour, [9001, boot("b")]]).lacks, READY);
  assert.match(play(EXACT, anHour).lacks, /0 of 8/);
  assert.match(play(ALL, anHour, { pods: [pod("a", { requests: { [GPU]: 1 } })] }).lacks, /0 of 8/);
});

const everyPlugin = [policy("p", { ...ALL, gate: {} })];
const confirming = (...names) => ({ confirmedPlugins: new Map([["p", names]]) });
const CORES = "management.workload.openshift.io/cores";

for (const [what, options, world = {}] of [
  ["a hand-patched name", { resources: { [GPU]: 4 }, byHand: [GPU] }],
  [
    "Node Feature Discovery's",
    { resources: { [GPU]: 4 }, annotations: { "nfd.node.kubernetes.io/extended-resources": GPU } },
  ],
  ["OpenShift's", { resources: { [CORES]: 8000 } }],
  ["a virtual kubelet's", { resources: { [GPU]: 4 }, labels: { pool: "n", type: "virtual-kubelet" } }],
  ["one that the kubelet zeroed, and that may be patched in again", { resources: { [GPU]: 0 } }],
  [
    "one that DRA serves",
    {},
    {
      draNames: [GPU],
      slices: [slimSlice(sliceObject("n", "d", 8))],
      pods: [pod("a", { second: -60, requests: { [GPU]: 1 } })],
    },
  ],
  ["a node with no devices", {}],
])
  test(`* leaves ${what} as it is, through a boot and an outage`, () => {
    let node = rawNode({ ...options, ageSeconds: 1 });
    for (const edit of [nothing, boot("b"), (each) => withReady(each, "Unknown"), (each) => withReady(each, "True")]) {
      const planned = reconcile(edit(node), everyPlugin, { ...confirming(GPU, CORES), ...world });
      node = planned.node;
      assert.deepEqual([planned.plan.changes, reasonsIn(planned), planned.plan.events], [[], [], []]);
      assert.equal(node.metadata.annotations["restock.dev/plugins"], undefined);
    }
    assert.deepEqual([conditionOn(node).status, isGated(node)], ["True", false]);
  });

test("on a recreated Node, * zeroes and waits for a confirmed name that an older pod requests, and no other", () => {
  const recreated = (world, requests = { [GPU]: 1 }, second = -60) =>
    reconcile(rawNode({ ageSeconds: 1 }), everyPlugin, { ...world, pods: [pod("a", { second, requests })] });
  const { node } = recreated(confirming(GPU, MIG));
  assert.deepEqual([valueIn(node, GPU), valueIn(node, MIG), isGated(node)], ["0/0", "absent", true]);
  // The pod is refused, and the driver never starts.
  assert.match(conditionOn(reconcile(node, everyPlugin, later(9000)).node).message, /gpu: 0 of 1/);
  for (const { plan } of [
    recreated(confirming()),
    recreated(confirming(GPU), { [GPU]: 0 }),
    recreated(confirming(GPU), { [GPU]: 1 }, 0),
  ])
    assert.deepEqual([plan.changes, plan.taintChanges], [[], []]);
});

test("a new node's gate does not open before its pods are listed", () => {
  const tainted = rawNode({ ageSeconds: 1, taints: [{ key: "restock.dev/not-ready", effect: "NoSchedule" }] });
  const { node } = reconcile(tainted, everyPlugin, { pods: "listing" });
  assert.deepEqual(
    [node, reconcile(node, everyPlugin).node].map((each) => isGated(each)),
    [true, false],
  );
});

test("a pattern confirms a name only while no node has it from another writer", () => {
  const sighting = (options, ...more) =>
    reconcile(rawNode(options), [...everyPlugin, ...more]).plan.results.find((each) => each.policy.name === "p")
      .sighting;
  const plugin = sighting({ resources: { [GPU]: 8, [DONGLE]: 1 } });
  const confirmed = (...seen) => confirmedPluginsOf(everyPlugin[0], [MIG, DONGLE], [plugin, ...seen]);
  assert.deepEqual(confirmed(), [DONGLE, GPU, MIG]);
  for (const other of [
    sighting({ resources: { [DONGLE]: 1 }, byHand: [DONGLE] }),
    sighting({}, policy("q", dongles(1))),
  ])
    assert.deepEqual(confirmed(other), [GPU, MIG]);
});

test("a node with 500 names has them all stripped, and keeps its record and its policy's status within bounds", () => {
  const names = Array.from({ length: 500 }, (_, index) => `akri.sh/udev-camera-${String(index).padStart(40, "0")}`);
  const resources = Object.fromEntries(names.map((name) => [name, 1]));
  const running = reconcile(rawNode({ resources }), everyPlugin);
  const booted = reconcile(rebooted(running.node), everyPlugin);
  assert.equal(booted.plan.changes.length, 500);
  for (const { node } of [running, booted]) assert.ok(JSON.stringify(node.metadata.annotations).length < 100_000);
  const common = { reported: [GPU], foreign: [] };
  const confirmed = confirmedPluginsOf(everyPlugin[0], [], [running.plan.results[0].sighting, common, common]);
  assert.deepEqual([confirmed.length, confirmed.includes(GPU)], [100, true]);
});

test("a node that 0.3.0 recorded learns its count, and no value or taint changes", () => {
  const claim = {
    policy: "p",
    phase: "active",
    resources: [{ list: "devicePlugins", name: GPU, count: 1 }],
    plugins: [GPU],
    gate: { key: "restock.dev/not-ready", state: "open" },
    supply: [{ name: GPU, count: 7 }],
  };
  const annotations = {
    "restock.dev/plugins": GPU,
    "restock.dev/boot": "first/machine-n/system-n",
    "restock.dev/state": JSON.stringify({ format: 3, claims: [claim] }),
  };
  const policies = [policy("p", { ...EXACT, gate: {} })];
  const { plan, node } = reconcile(
    withStatus(rawNode({ annotations, resources: { [GPU]: 8 } }), { allocatable: { [GPU]: "7" } }),
    policies,
  );
  assert.deepEqual([plan.changes, plan.taintChanges, plan.events, conditionOn(node).status], [[], [], [], "True"]);
  assert.match(conditionOn(reconcile(rebooted(node), policies).node).message, /0 of 7/);
});
