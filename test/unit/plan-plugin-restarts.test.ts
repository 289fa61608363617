import assert from "node:assert/strict";
import { test } from "node:test";
import { daemonSetObject, GPU, sliceObject, values } from "../../harness/objects.ts";
import { RestartBudget } from "../../src/controller/node/budgets.ts";
import { slimSlice } from "../../src/model/dra.ts";
import { slimNode } from "../../src/model/node.ts";
import { slimDaemonSet } from "../../src/model/workload.ts";
import {
  later,
  NOTHING,
  NOW,
  patched,
  pluginPod,
  pod,
  policy,
  rawNode,
  rebooted,
  reconcile,
  SECOND,
  shown,
  stamp,
  withReady,
  withStatus,
} from "../support/planning.ts";

const daemonSet = "default/plugin";
const STATE = "restock.dev/state";
const HOUR = 3600 * SECOND;
const restarting = (entry = {}, others = [], more = {}) => [
  policy("p", {
    devicePlugins: [{ name: GPU, daemonSet, ...entry }, ...others],
    recovery: { restartPlugins: true },
    ...more,
  }),
];
const deployed = (spec = {}) => [slimDaemonSet(daemonSetObject("plugin", spec))];
const startedAt = (second, state = "running") => ({
  status: { phase: "Running", containerStatuses: [shown("main", second, { state })] },
});

/** One node, planned as the controller plans it. `at` gives the names of the pods that are deleted at that second. */
function story({ policies = restarting(), resources = { [GPU]: 0 }, options = {}, ...given } = {}) {
  const world = { pods: [pluginPod("first")], daemonSets: deployed(), allowedRestarts: [daemonSet], ...given };
  const self = {
    world,
    node: rawNode({ resources, ...options }),
    at(second) {
      self.node = reconcile(self.node, policies, later(second, world)).node;
      const result = reconcile(self.node, policies, later(second, world));
      assert.deepEqual(result.patches, NOTHING);
      self.plan = result.plan;
      return result.plan.recoveries.map(({ pod }) => pod.name);
    },
    whyNot: () =>
      self.plan.results.flatMap(({ problems }) => problems).find(({ reason }) => reason === "NotRecovered")?.message,
    reports: (amount) => (self.node = withStatus(self.node, values({ [GPU]: amount }))),
    forges(watchedPlugins) {
      const state = JSON.stringify({ ...JSON.parse(self.node.metadata.annotations[STATE]), watchedPlugins });
      self.node = patched(self.node, { metadata: { annotations: { [STATE]: state } } });
    },
  };
  self.at(0);
  return self;
}

test("a silent plugin is restarted after five minutes, and only by a plan that finds the restart on record", () => {
  const silent = story();
  assert.deepEqual([silent.at(299), silent.plan.wakeAt], [[], NOW + 300 * SECOND]);
  const { plan } = reconcile(silent.node, restarting(), later(300, silent.world));
  assert.deepEqual([plan.recoveries, plan.isFinal], [[], false]);
  assert.deepEqual(silent.at(300), ["first"]);
});

test("on a new or rebooted node, a silent plugin is left alone until the node's time to start is over", () => {
  const young = story({ options: { ageSeconds: 0 } });
  assert.deepEqual([young.at(899), young.at(900)], [[], ["first"]]);
  const booted = story();
  booted.node = rebooted(booted.node);
  assert.deepEqual([booted.at(100), booted.at(999), booted.at(1000)], [[], [], ["first"]]);
});

const beside = (name, more = {}) => ({ resources: { [GPU]: 0, [name]: 1 }, ...more });
const DRA = { draNames: [GPU], slices: [slimSlice(sliceObject("n", "d", 1))] };
const TAINTED = { options: { taints: [{ key: "t", effect: "NoSchedule" }] } };

for (const [name, given] of [
  ["the name is absent", { resources: {} }],
  ["the name is a pattern", { policies: restarting({ name: "example.com/*" }) }],
  ["a name of another domain is positive", beside("other.io/x")],
  ["a name that was patched in is positive", beside("example.com/x", { options: { byHand: ["example.com/x"] } })],
  [
    "another plugin's name is positive",
    beside("example.com/x", { policies: restarting({}, [{ name: "example.com/x", daemonSet: "default/other" }]) }),
  ],
  ["DRA serves the name only on other nodes", { draNames: [GPU] }],
  ["the DaemonSets cannot be read", { daemonSets: undefined }],
  [
    "the node is cordoned",
    { options: { taints: [{ key: "node.kubernetes.io/unschedulable", effect: "NoSchedule" }] } },
  ],
])
  test(`it is restarted where ${name}`, () => assert.deepEqual(story(given).at(300), ["first"]));

for (const [name, given, why] of [
  ["the policy does not ask", { policies: restarting({}, [], { recovery: { deleteRefusedPods: true } }) }],
  ["the pod has run for under five minutes", { pods: [pluginPod("slow", startedAt(1))] }],
  ["the pod is crash-looping", { pods: [pluginPod("x", startedAt(-3600, "backoff"))] }],
  ["the pod is being deleted", { pods: [pluginPod("x", { metadata: { deletionTimestamp: stamp(NOW) } })] }],
  ["the pod is being replaced", { pods: [pluginPod("old"), pluginPod("new")] }],
  ["the pod is not the DaemonSet's", { pods: [pluginPod("x", { metadata: { ownerReferences: [] } })] }],
  ["the pods are stale", { staleKinds: ["nodes"] }],
  ["the DaemonSets are being listed", { daemonSets: "pending" }],
  ["the node is not Ready", { options: { ready: "False" } }],
  ["the node is out of service", { options: { taints: [{ key: "node.kubernetes.io/out-of-service" }] } }],
  ["the minimum is 0", { policies: restarting({ minimum: 0 }) }],
  ["the minimum is not known", { policies: restarting({ minimumFromLabel: "gpus" }) }],
  ["the node has some, though too few", { resources: { [GPU]: 1 }, policies: restarting({ minimum: 8 }) }],
  ["DRA serves the name", DRA],
  ["DRA serves the name, with no usable device", { ...DRA, slices: [slimSlice(sliceObject("n", "d", 0))] }],
  ["DRA may serve the name", { ...DRA, slices: "pending" }],
  ["the named DRA driver has devices", { slices: DRA.slices, policies: restarting({ draDriver: "d", minimum: 8 }) }],
  ["the limit has not been asked", { allowedRestarts: undefined }],
  ["the limit is reached", { allowedRestarts: [] }, /a tenth of the policy's nodes/],
  ["the pod mounts no plugins' folder", { pods: [pluginPod("x", { volumes: [] })] }, /does not mount/],
  ["a taint would keep its replacement off", TAINTED, /would not come back.*taint t:NoSchedule/],
  ["a taint would keep a copy of the pod off", { ...TAINTED, daemonSets: undefined }, /would not come back/],
  ["the DaemonSet has gone", { daemonSets: [] }, /would not come back.*does not exist/],
  ["an undeclared name of its domain is positive", beside("example.com/mig"), /has example.com\/mig/],
  [
    "another of its names is positive",
    beside("other.io/x", { policies: restarting({}, [{ name: "other.io/*", minimum: 0, daemonSet }]) }),
    /has other.io\/x/,
  ],
  ["the node is paused", { options: { annotations: { "restock.dev/paused": "true" } } }, /paused/],
]) {
  test(`it is left alone where ${name}`, () => {
    const left = story(given);
    assert.deepEqual(left.at(300), []);
    assert.match(left.whyNot() ?? "nothing", why ?? /^nothing$/);
  });
}

test("devices that are all unhealthy are no silence", () => {
  const sick = story();
  sick.node = withStatus(sick.node, { capacity: { [GPU]: "8" } });
  assert.deepEqual([sick.at(1), sick.at(1000)], [[], []]);
});

for (const [name, interrupt] of [
  ["the node is not Ready", (node) => withReady(node, "False")],
  ["the name is back", (node) => withStatus(node, values({ [GPU]: 1 }))],
  ["another of its names is there", (node) => withStatus(node, values({ "example.com/mig": 1 }))],
]) {
  test(`the five minutes start again after ${name}`, () => {
    const each = story();
    each.node = interrupt(each.node);
    each.at(200);
    each.node = withReady(withStatus(each.node, values({ [GPU]: 0, "example.com/mig": 0 })), "True");
    assert.deepEqual([each.at(200), each.at(499), each.at(500)], [[], [], ["first"]]);
  });
}

for (const [name, rearm] of [
  ["the name has returned", (each) => each.reports(1)],
  ["the node has booted", (each) => (each.node = rebooted(each.node))],
]) {
  test(`a plugin that never recovers is not restarted again until ${name}`, () => {
    const each = story();
    each.at(300);
    each.world.pods = [pluginPod("second", startedAt(301))];
    assert.deepEqual([each.at(310), each.at(700), each.at(86_400)], [[], [], []]);
    assert.match(each.whyNot(), /a restart at 2026-06-01T12:05:10Z did not help/);
    rearm(each);
    each.at(86_400);
    each.reports(0);
    assert.deepEqual([each.at(86_400), each.at(87_300)], [[], ["second"]]);
  });
}

test("the record of a restart that helped goes an hour later", () => {
  const each = story();
  each.at(300);
  each.reports(1);
  const isOnRecord = (second) => each.at(second) && each.node.metadata.annotations[STATE].includes("watchedPlugins");
  assert.deepEqual([310, 3909, 3910].map(isOnRecord), [true, true, false]);
});

test("a forged record picks no pod, and gets none past the limit", () => {
  const long = stamp(NOW - 1000 * SECOND);
  const forged = (name, restarting) => [{ name, restarting, restartedAt: stamp(NOW), silentSince: long }];
  const bystander = pluginPod("bystander", { metadata: { namespace: "other" } });
  const healthy = story({ resources: { [GPU]: 1 }, pods: [pluginPod("first"), bystander] });
  healthy.forges([...forged("other/plugin", "bystander"), ...forged(daemonSet, "first")]);
  assert.deepEqual(healthy.at(1), []);
  const limited = story({ allowedRestarts: [] });
  limited.forges(forged(daemonSet, "first"));
  assert.deepEqual(limited.at(1), []);
});

test("restartPlugins alone deletes no refused pod", () => {
  const refused = pod("x", {
    requests: { [GPU]: 1 },
    metadata: { ownerReferences: [{ apiVersion: "apps/v1", kind: "ReplicaSet", name: "r", controller: true }] },
    status: { phase: "Failed", reason: `OutOf${GPU}` },
  });
  assert.deepEqual(story({ resources: { [GPU]: 1 }, pods: [refused] }).at(1), []);
});

test("dryRun names the pod, and writes nothing", () => {
  const dry = story({ policies: restarting({}, [], { dryRun: true }) });
  assert.deepEqual([dry.at(1000), dry.node.metadata.annotations], [[], {}]);
  const [{ wouldChange, problems }] = dry.plan.results;
  assert.equal(wouldChange, true);
  assert.match(problems.find(({ reason }) => reason === "WouldChange").message, /^would delete default\/first: /);
});

function budgetFor(count, records = {}) {
  const items = new Map();
  for (let index = 0; index < count; index++) {
    const annotations = records[index]
      ? { [STATE]: JSON.stringify({ format: 3, watchedPlugins: records[index] }) }
      : {};
    items.set(`n${index}`, { ...slimNode(rawNode({ annotations })), name: `n${index}` });
  }
  const budget = new RestartBudget({ items });
  const due = [{ daemonSet, policies: restarting() }];
  const allowedAt = (now) =>
    [...items.values()]
      .filter((node) => budget.ask(node, due, due[0].policies, now).allowed.length > 0)
      .map(({ name }) => name);
  return { items, allowedAt, wakeOf: (name, now) => budget.ask(items.get(name), due, due[0].policies, now).wakeAt };
}

test("the limit is a tenth of the nodes, rounded up", () => {
  assert.deepEqual(
    [1, 10, 11, 100].map((count) => budgetFor(count).allowedAt(NOW).length),
    [1, 1, 2, 10],
  );
});

test("a node that is deleted keeps its place for the hour", () => {
  const { items, allowedAt, wakeOf } = budgetFor(10);
  assert.deepEqual(allowedAt(NOW), ["n0"]);
  items.delete("n0");
  assert.deepEqual([allowedAt(NOW + HOUR - 1), wakeOf("n1", NOW), allowedAt(NOW + HOUR)], [[], NOW + HOUR, ["n1"]]);
});

test("a forged record takes one place at most, and for an hour at most", () => {
  const forever = (name) => ({ name, restartedAt: "2999-01-01T00:00:00Z" });
  const { allowedAt, wakeOf } = budgetFor(20, { 19: [forever(daemonSet), forever(daemonSet)], 18: [forever("a/b")] });
  assert.deepEqual([allowedAt(NOW), wakeOf("n1", NOW)], [["n0", "n19"], NOW + HOUR]);
});

test("a silent plugin that mounts all of the kubelet's folder is restarted", () => {
  const volumes = [{ name: "all", hostPath: { path: "/var/lib/kubelet/" } }];
  assert.deepEqual(story({ pods: [pluginPod("first", { volumes })] }).at(300), ["first"]);
});

test("policies that name one DaemonSet share a tenth of its nodes", () => {
  const names = Array.from({ length: 20 }, (_, index) => `n${index}`);
  const items = new Map(names.map((name) => [name, { ...slimNode(rawNode({ labels: { pool: name } })), name }]));
  const all = names.map((name) => ({
    ...restarting({}, [], { nodeSelector: { matchLabels: { pool: name } } })[0],
    name,
  }));
  const budget = new RestartBudget({ items });
  const isAllowed = (name, index) =>
    budget.ask(items.get(name), [{ daemonSet, policies: [all[index]] }], all, NOW).allowed[0];
  assert.deepEqual(names.filter(isAllowed), ["n0", "n1"]);
});
