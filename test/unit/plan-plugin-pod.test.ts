// What a plugin's pod is doing, as a policy's problem and `restock status` both tell it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { daemonSetObject, GATE, GPU, ownedBy } from "../../harness/objects.ts";
import { status } from "../../src/cli/commands/status/query.ts";
import { slimDaemonSet } from "../../src/model/workload.ts";
import { describeProblem } from "../../src/plan/index.ts";
import {
  gpuPod,
  inputFor,
  NOTHING,
  NOW,
  pluginPod,
  policy,
  rawNode,
  reconcile,
  settled,
  shown,
  stamp,
  withReady,
  withStatus,
} from "../support/planning.ts";

const daemonSet = "default/plugin";
const policies = [policy("p", { devicePlugins: [{ name: GPU, minimum: 2, daemonSet }] })];
const taints = [
  { key: "dedicated", value: "ml", effect: "NoSchedule" },
  { key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" },
];
const node = settled({ resources: { [GPU]: 0 }, taints }, ...policies);
const deployed = (spec) => ({ daemonSets: [slimDaemonSet(daemonSetObject("plugin", spec))] });
const TOLERANT = deployed({ tolerations: [{ key: "dedicated", operator: "Exists" }] });
const having = (status, more = {}) => ({ ...TOLERANT, pods: [pluginPod("x", { status, ...more })] });
const waiting = (reason, message = undefined, more = {}) =>
  having({ containerStatuses: [{ name: "main", image: "i:1", state: { waiting: { reason, message } }, ...more }] });
const RUNNING = { phase: "Running", containerStatuses: [shown("main", -60)] };
const initializing = (first, more = {}) =>
  having({ ...RUNNING, initContainerStatuses: [first] }, { initContainers: [{ name: "driver", ...more }] });

for (const [state, world, words] of [
  ["no-daemonset", { daemonSets: [] }, /DaemonSet default\/plugin does not exist$/],
  ["not-selected", deployed({ nodeSelector: { gpu: "yes" } }), /does not select this node: it requires gpu=yes$/],
  ["kept-off", deployed({}), /does not tolerate the taint dedicated=ml:NoSchedule$/],
  ["absent", TOLERANT, /should run on this node, but has no pod there/],
  ["absent", {}, /DaemonSet default\/plugin has no pod on this node$/],
  ["absent", having({ phase: "Failed" }), /has no pod there/],
  ["absent", having(RUNNING, { metadata: ownedBy("DaemonSet", "plugin-monitor") }), /has no pod there/],
  ["absent", having(RUNNING, { metadata: { namespace: "other" } }), /has no pod there/],
  ["not-started", having({ phase: "Pending" }), /pod default\/x has not been started/],
  ["creating", waiting("ContainerCreating"), /is pulling its image/],
  ["pull-failed", waiting("ImagePullBackOff"), /cannot pull the image i:1 \(ImagePullBackOff\)$/],
  ["pull-failed", waiting("ErrImagePull"), /cannot pull/],
  ["blocked", waiting("CreateContainerConfigError", "no secret"), /\(CreateContainerConfigError: no secret\)$/],
  [
    "crash-looping",
    waiting("CrashLoopBackOff", "back-off 10s", { lastState: { terminated: { exitCode: 3 } } }),
    /is crash-looping: its container main exited with code 3$/,
  ],
  ["crash-looping", initializing(shown("driver", 0, { state: "exited", exitCode: 1 })), /container driver exited/],
  ["initializing", initializing(shown("driver", 0)), /waiting for its init container driver/],
  ["silent", initializing(shown("driver", 0), { restartPolicy: "Always" }), /but has reported no device/],
  ["silent", initializing(shown("driver", 0, { state: "exited" })), /but has reported no device/],
  [
    "init-not-started",
    having({
      initContainerStatuses: [
        shown("driver", 0, { state: "exited" }),
        { name: "toolkit", state: { waiting: { reason: "PodInitializing" } } },
      ],
    }),
    /has not started its init container toolkit/,
  ],
  ["silent", having(RUNNING), /pod default\/x has been running since 2026-06-01T11:59:00Z, but has reported no device/],
  ["terminating", having(RUNNING, { metadata: { deletionTimestamp: stamp(NOW) } }), /is being deleted$/],
]) {
  test(`the plugin is ${state} in both the problem and status, and the node is not written: ${words.source}`, () => {
    const { plan, patches } = reconcile(node, policies, world);
    const [{ message, plugin }] = status(inputFor(node, policies, world)).resources;
    assert.match(message, /^example.com\/gpu: 0 of 2 allocatable; the plugin's /);
    assert.match(message, words);
    assert.deepEqual(plan.results[0].problems.map(describeProblem), [
      { resource: GPU, reason: "ResourceMissing", message },
    ]);
    assert.deepEqual([plugin.state, patches], [state, NOTHING]);
  });
}

test("the plan that closes a gate already says that the gate keeps the plugin off", () => {
  const gated = [policy("p", { devicePlugins: [{ name: GPU, daemonSet }], gate: {} })];
  const { plan } = reconcile(rawNode({ ageSeconds: 1 }), gated, deployed({}));
  assert.match(plan.results[0].problems[0].cause, new RegExp(`does not tolerate the taint ${GATE}`));
});

test("a name that was never reported has its cause too, and status says it once", () => {
  const world = { ...deployed({}), confirmedPlugins: new Map() };
  const { node: bare, plan } = reconcile(rawNode({ taints }), policies, world);
  const [{ reason, cause }] = plan.results[0].problems;
  assert.match(`${reason} ${cause}`, /^NeverReported .*is kept off/);
  const { resources, notes } = status(inputFor(bare, policies, world));
  assert.match(resources[0].message, /is kept off/);
  assert.match(notes.join(), /so restock does not add it at 0; check its spelling and its plugin$/);
});

test("nothing is said of the plugin while the pods are not known", () => {
  const { plan } = reconcile(node, policies, { ...TOLERANT, pods: "interrupted" });
  assert.equal(describeProblem(plan.results[0].problems[0]).message, `${GPU}: 0 of 2 allocatable`);
});

test("a lost device lists the pods that hold its name, whether or not the minimum is met", () => {
  const pods = [gpuPod("train", shown("main", -3600)), pluginPod("x")];
  const rowAt = (capacity, allocatable) => {
    const amounts = { capacity: { [GPU]: capacity }, allocatable: { [GPU]: allocatable } };
    const [{ plugin, heldBy }] = status(inputFor(withStatus(node, amounts), policies, { pods })).resources;
    return [plugin.state, ...heldBy.map(({ name, amount }) => `${name}=${amount}`)];
  };
  assert.deepEqual(rowAt("8", "8"), ["running"]);
  assert.deepEqual(rowAt("8", "7"), ["running", "train=1"]);
  assert.deepEqual(rowAt("1", "1"), ["running", "train=1"]);
  assert.deepEqual(rowAt("0", "0"), ["silent", "train=1"]);
});

test("a node that is powered off is not blamed on its plugin", () => {
  const [{ message, plugin }] = status(inputFor(withReady(node, "Unknown"), policies, having(RUNNING))).resources;
  assert.deepEqual(
    [plugin.state, message],
    ["node-down", `${GPU}: 0 of 2 allocatable; the node is down, so no plugin can report`],
  );
});
