import assert from "node:assert/strict";
import { test } from "node:test";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { DONGLE, GPU, sliceObject, values } from "../../harness/objects.ts";
import { verdictOn } from "../../src/cli/commands/wait/query.ts";
import { awaitedOfKubelet, heard } from "../../src/cli/commands/wait/query-kubelet.ts";
import { slimSlice } from "../../src/model/dra.ts";
import { slimNode } from "../../src/model/node.ts";
import {
  dongles,
  gpuPod,
  gpus,
  inputFor,
  NOW,
  patched,
  policy,
  rawNode,
  rebooted,
  reconcile,
  settled,
  shown,
  stamp,
  withReady,
  withStatus,
} from "../support/planning.ts";

const annotated = (node, annotations) => patched(node, { metadata: { annotations } });
const withStandIn = (node, bootID, more = {}) =>
  annotated(node, {
    [STAND_IN]: JSON.stringify({
      bootID,
      resources: [GPU],
      registered: [GPU],
      leftAt: stamp(NOW),
      ...more,
    }),
  });
const bare = rawNode({ resources: { [GPU]: 2 } });
const second = rebooted(bare);

/** Each look is a Lease's time, or that with the node and the second at which they were read. */
function awaitedAfter(looks, oldBootId = undefined) {
  let heartbeats = null;
  let node = null;
  for (const look of looks) {
    const [renewTime, raw = bare, at = 0] = [look].flat();
    node = slimNode(raw);
    heartbeats = heard(heartbeats, renewTime && { renewTime, seconds: 40 }, node, at * 1000);
  }
  return awaitedOfKubelet(node, heartbeats, oldBootId) ?? "nothing";
}
const on = (node, ...times) => times.map((time) => [time, node]);

for (const [story, looks, expected, oldBootId] of [
  ["the Lease as it was found does not count", ["a", "a", "b", "b"], /1 of 2/],
  ["two renewals are enough", ["a", "b", "c"], /nothing/],
  ["a new Lease is a renewal", [[undefined], "a", "b"], /nothing/],
  ["a kubelet that has fallen silent begins again", ["a", "b", "c", ["c", bare, 41]], /0 of 2/],
  ["the node must be Ready", on(withReady(bare, "False"), "a", "b", "c"), /not Ready/],
  ["the old boot never passes", ["a", "b", "c"], /new boot ID/, "FIR-ST"],
  ["nor does an empty boot ID", on(rebooted(bare, ""), "a", "b", "c"), /new boot ID/, "first"],
  ["the old boot's renewals do not count", ["a", "b", "c", ...on(second, "c", "d", "e")], /1 of 2/, "first"],
  ["the new boot's do", ["a", ...on(second, "b", "b", "c", "d")], /nothing/, "first"],
]) {
  test(`wait: ${story}`, () => assert.match(awaitedAfter(looks, oldBootId), expected));
}

test("wait: a kubelet that has renewed its Lease twice, and has not reported since its start, is not back", () => {
  const node = { ...slimNode(bare), reportedAt: NOW };
  const heartbeats = { renewals: 2, last: { renewTime: stamp(NOW + 30_000) } };
  const after = (second) => awaitedOfKubelet(node, heartbeats, undefined, [NOW - 9e6, NOW + second * 1000]);
  assert.match(after(10), /has yet to report/);
  assert.deepEqual([after(0), after(8 * 3600)], [undefined, undefined]);
});

const gated = [policy("p", { ...gpus, gate: {} })];
const plain = [policy("p", gpus)];
const licensed = [policy("p", dongles(1))];
const everyPlugin = [policy("p", { devicePlugins: [{ name: "*" }] })];
const oneOfEight = (node, policies) =>
  withStatus(reconcile(rebooted(node), policies).node, { capacity: { [GPU]: "8" }, allocatable: { [GPU]: "1" } });
const served = settled({ resources: { [GPU]: 2, [DONGLE]: 1 } }, ...plain);
const closed = reconcile(rebooted(settled({ resources: { [GPU]: 2 } }, ...gated)), gated).node;
const zeroed = withStatus(bare, values({ [GPU]: 0 }));
const held = { pods: [gpuPod("a", { ...shown("main", 0), state: { waiting: {} } })] };
const kept = { pods: [...held.pods, gpuPod("b", shown("main", -100, { state: "backoff" }))] };
const crashed = { pods: [gpuPod("a", shown("main", 20, { state: "backoff" }))] };

for (const [story, node, policies, expected, more = {}] of [
  ["all that is declared is there", served, plain, /^$/],
  ["a value is stale, and no controller has stripped it", rebooted(served), plain, /controller has yet to write/],
  ["the same on a paused node", annotated(rebooted(served), { "restock.dev/paused": "true" }), plain, /paused/],
  ["an advertised value is missing", bare, [policy("p", dongles(1))], /example.com\/dongle/],
  ["the gate is still closed", withStatus(closed, values({ [GPU]: 2 })), gated, /the gate \S+ is closed/],
  ["with no policy, all that the node lists is there", bare, [], /^$/],
  ["with no policy, a name is 0", zeroed, [], /^example.com\/gpu is 0\/0$/],
  [
    "a node that had 8 has 1 healthy, under the default minimum",
    oneOfEight(settled({ resources: { [GPU]: 8 } }, ...plain), plain),
    plain,
    /1 of 8 allocatable/,
  ],
  ["the same with no policy", oneOfEight(bare, []), [], /^example.com\/gpu is 8\/1, and must have 8 allocatable$/],
  [
    "the only policy advertises a licence, and the GPUs are 0/0",
    settled({ resources: { [GPU]: 0 } }, ...licensed),
    licensed,
    /^example.com\/gpu is 0\/0$/,
  ],
  [
    "the devices are whole, but fewer than the pods hold",
    withStatus(bare, values({ [GPU]: 1 })),
    [],
    /is 1\/1, and must have 2/,
    { pods: ["a", "b"].map((name) => gpuPod(name, shown("main", 0))) },
  ],
  [
    "a name was at 0/0 before all-plugins came",
    settled({ resources: { [GPU]: 0 } }, ...everyPlugin),
    everyPlugin,
    /^$/,
  ],
  ["a policy in dryRun is none", zeroed, [policy("p", { dryRun: true })], /is 0\/0/],
  [
    "DRA serves the name that is 0",
    zeroed,
    [],
    /^$/,
    { draNames: [GPU], slices: [slimSlice(sliceObject("n", "d", 1))] },
  ],
  ["DRA serves that name only on other nodes", zeroed, [], /is 0\/0/, { draNames: [GPU] }],
  ...[{}, { devicePlugins: [{ name: GPU, minimum: 0 }] }].map((spec) => {
    const asksNothing = policy("p", spec);
    const node = settled({ resources: { [GPU]: 0 } }, asksNothing);
    return [
      `the only policy asks for nothing: ${JSON.stringify(spec)}`,
      node,
      [asksNothing],
      /^example.com\/gpu is 0\/0$/,
    ];
  }),
  [
    "the count may be the stand-in's",
    withStatus(bare, values({ [STAND_IN]: 1 })),
    [],
    /^\S+gpu: the stand-in is answering[^\n]*$/,
  ],
  ["the stand-in has gone for good", withStatus(withStandIn(second, "first"), values({ [STAND_IN]: 0 })), [], /^$/],
  [
    "kept pods have yet to start again",
    withStandIn(bare, "first"),
    [],
    /^default\/a has yet.*\ndefault\/b has yet/,
    kept,
  ],
  ["a kept pod has started, and stopped by itself", withStandIn(bare, "first"), [], /^$/, crashed],
  ["a pod is held", withStandIn(zeroed, "first"), [], /default\/a is held/, held],
]) {
  test(`wait: ${story}`, () => {
    const { ready, missing } = verdictOn(inputFor(node, policies, more));
    assert.match(missing.join("\n"), expected);
    assert.equal(ready, expected.test(""));
  });
}

test("wait: a name that a recreated Node no longer lists is still awaited", () =>
  assert.deepEqual(verdictOn(inputFor(rawNode(), []), [GPU]).missing, [`${GPU} is absent`]));

test("wait: it says so where the earlier count is unknown, and only there", () => {
  const notesOn = (node, policies) => verdictOn(inputFor(node, policies)).notes.join();
  assert.match(notesOn(bare, []), /the earlier count of example.com\/gpu is unknown/);
  assert.equal(notesOn(reconcile(bare, everyPlugin).node, everyPlugin), "");
});
