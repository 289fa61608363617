// Bringing a node back into service: the gate of a running node, the history of its losses, and recovery.

import assert from "node:assert/strict";
import { test } from "node:test";
import { NODES, PODS } from "../../harness/api.ts";
import { CONTROLLER_RULES, LEASE_RULES, RECOVERY_RULES } from "../../harness/control-plane.ts";
import { GPU, isGated, ownedBy } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (...args) => restock(cluster.kubeconfig, args);
const healthy = (name, count) => fleet.kubeletWrites(name, { allocatable: { [GPU]: String(count) } });
const notes = async (name, reason) => (await fleet.events(name, reason)).map(({ message }) => message);
const podsOn = async (node) =>
  (await api.list(`${PODS}?fieldSelector=spec.nodeName=${node}`)).map(({ metadata }) => metadata.name);
const addRefused = (name, node, metadata = ownedBy("ReplicaSet", node)) =>
  fleet.addPod(name, node, { requests: { [GPU]: 1 }, metadata, status: { phase: "Failed", reason: `OutOf${GPU}` } });

test("a node that falls from 8/8 to 8/7 has a history and a taint, and status says how to release it", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--metrics-node-names"] });
  await fleet.addNode("worn", { resources: { [GPU]: 8 } });
  await fleet.addPolicy("worn", {
    devicePlugins: [{ name: GPU, allHealthy: true }],
    gate: { whileRunning: { afterSeconds: 1 } },
  });
  await fleet.statusOf("worn", ({ readyNodes }) => readyNodes === 1);
  const losses = () => operator.metric(`restock_resource_losses_total{policy="worn",resource="${GPU}"}`);
  assert.equal(await losses(), 0);

  await healthy("worn", 7);
  await becomes(() => fleet.gated("worn"), true);
  await operator.logged(/"node":"worn".*ResourceLost/);
  await becomes(() => operator.metric('restock_node_waiting{node="worn",policy="worn"}'), 1);
  await healthy("worn", 8);
  await becomes(() => fleet.gated("worn"), false);
  await succeeds(async () => {
    const { stdout } = await cluster.kubectl(["describe", "node", "worn"]);
    assert.match(stdout, /Warning +ResourceLost .* example.com\/gpu fell from 8 to 7, of a capacity of 8/);
    assert.match(stdout, /Normal +ResourceRecovered .* example.com\/gpu rose again from 7 to 8/);
  });

  await healthy("worn", 7);
  await becomes(() => fleet.gated("worn"), true);
  const [, commands] = /To open it by hand: (.*)/.exec((await admin("status", "worn")).stdout);
  for (const command of commands.split(" && ")) await cluster.mustKubectl(command.split(" ").slice(1));
  await fleet.settle();
  assert.deepEqual([await fleet.gated("worn"), await losses()], [false, 2]);
});

test("a plugin that flaps five times leaves five losses, and the series that its alert reads", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addNode("flapping", { resources: { [GPU]: 8 } });
  await fleet.addPolicy("flapping", { devicePlugins: [{ name: GPU }] });
  await fleet.conditionBecomes("flapping", "ExtendedResourcesReady", "True");
  for (let flap = 0; flap < 5; flap++) {
    for (const [count, status] of [
      [0, "False"],
      [8, "True"],
    ]) {
      await healthy("flapping", count);
      await fleet.conditionBecomes("flapping", "ExtendedResourcesReady", status);
    }
  }
  await becomes(async () => (await notes("flapping", "ResourceLost")).length, 5);
  await becomes(() => operator.metric('restock_problems{policy="flapping",reason="Flapping"}'), 1);
  assert.equal(await operator.metric(`restock_resource_losses_total{policy="flapping",resource="${GPU}"}`), 5);
  assert.doesNotMatch(await operator.scrape(), /node="/);
});

test("of 100 nodes that lose their plugin, no more than maxNodes are ever closed, also under a new leader that is behind", async (t) => {
  const names = Array.from({ length: 100 }, (_, index) => `rollout-${index}`);
  const args = ["--leader-elect", "--leader-election-namespace=default", "--metrics-node-names"];
  const leader = await operatorFor(t, cluster, { args });
  await Promise.all(names.map((name) => fleet.addNode(name, { labels: { pool: "rollout" }, resources: { [GPU]: 8 } })));
  await fleet.addPolicy("rollout", {
    devicePlugins: [{ name: GPU }],
    gate: { whileRunning: { afterSeconds: 1, maxNodes: 0 } },
  });
  await fleet.statusOf("rollout", ({ readyNodes }) => readyNodes === 100);
  t.after(() => api.delete(`${NODES}?labelSelector=pool%3Drollout`));
  const closed = new Set();
  let most = 0;
  const onNode = ({ object }) => {
    closed[isGated(object) ? "add" : "delete"](object.metadata.name);
    most = Math.max(most, closed.size);
  };
  t.after(await api.watch(NODES, onNode, "&labelSelector=pool%3Drollout"));
  const spared = (operator) => operator.metric('restock_problems{policy="rollout",reason="GateBudgetExhausted"}');

  await Promise.all(names.map((name) => healthy(name, 0)));
  await becomes(() => spared(leader), 100, { timeoutMs: 60_000 });
  const proxy = await proxyFor(t, cluster);
  const standby = await operatorFor(t, cluster, { args, kubeconfig: proxy.kubeconfig });
  const isOfNodes = (path) => path.startsWith(`${NODES}?`);
  await eventually(() => proxy.watches(`${NODES}?`).length > 0);
  proxy.decide = ({ path }) => (isOfNodes(path) ? "silence" : undefined);
  for (const watch of proxy.watches(`${NODES}?`)) watch.silence();
  await fleet.editPolicy("rollout", { gate: { whileRunning: { maxNodes: "10%" } } });
  await becomes(async () => [closed.size, await spared(leader)], [10, 90]);

  // The new leader's cache shows none of those as closed.
  await leader.stop();
  await standby.logged(/became the leader/);
  await standby.logged(/copy of the nodes is out of date/);
  proxy.decide = () => undefined;
  for (const watch of proxy.watches(`${NODES}?`)) watch.cut();
  const first = [...closed];
  await Promise.all(first.slice(0, 4).map((name) => healthy(name, 8)));
  const stillClosed = () => first.filter((name) => closed.has(name)).length;
  await becomes(async () => [closed.size, stillClosed(), await spared(standby)], [10, 6, 86], { timeoutMs: 90_000 });
  assert.equal(most, 10);
});

test("recovery is forbidden until its verbs are granted, then deletes by UID, at a rate, and never in a loop", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addNode("littered", { resources: { [GPU]: 0 } });
  const litter = Array.from({ length: 13 }, (_, index) => `litter-${index}`);
  for (const name of litter) await addRefused(name, "littered");
  await addRefused("bare", "littered", {});
  await fleet.addPolicy("littered", { devicePlugins: [{ name: GPU }], recovery: { deleteRefusedPods: true } });
  const { stalled } = await fleet.statusOf("littered");
  assert.deepEqual(
    [stalled.reason, stalled.message],
    ["RecoveryForbidden", "restock may not delete pods; set the chart's recovery.enabled to true"],
  );

  await cluster.grant("restock", [...CONTROLLER_RULES, ...LEASE_RULES, ...RECOVERY_RULES]);
  await fleet.statusOf("littered", (status) => status.stalled === undefined);
  const uids = (await api.list(`${PODS}?fieldSelector=spec.nodeName=littered`)).map(({ metadata }) => metadata.uid);
  assert.equal(uids.length, 14);
  await fleet.pluginReports("littered", { [GPU]: 1 });
  await becomes(() => podsOn("littered"), ["bare"]);
  await becomes(
    () => litter.map((name) => cluster.writesTo(name, "pods").map(({ body }) => uids.includes(body.preconditions.uid))),
    litter.map(() => [true]),
  );
  const removals = () => operator.logs.filter(({ msg }) => msg === "removed a pod");
  await becomes(() => removals().length, litter.length);
  const times = removals().map(({ time }) => Date.parse(time));
  assert.ok(times.at(-1) - times[0] >= 1000, "more than a burst of 10 went at once");
  await becomes(
    () => notes("litter-0", "RefusedPodDeleted"),
    [
      `Deleted default/litter-0 of ReplicaSet/littered, since the kubelet refused it for lack of ${GPU}, and littered now has that resource again`,
    ],
  );

  await addRefused("replacement", "littered");
  const reported = ({ problems }) =>
    problems.filter(({ reason }) => reason === "NotRecovered").map(({ message }) => message.split(" ")[0]);
  await becomes(async () => reported(await fleet.statusOf("littered")).sort(), ["default/bare", "default/replacement"]);
  assert.deepEqual(await podsOn("littered"), ["bare", "replacement"]);
  await fleet.reboot("littered");
  await fleet.valueBecomes("littered", GPU, "0/0");
  await fleet.pluginReports("littered", { [GPU]: 1 });
  await becomes(() => podsOn("littered"), ["bare"]);
});

test("recover does the same by hand: it lists, asks, and says what it left", async () => {
  await fleet.addNode("by-hand", { resources: { [GPU]: 1 } });
  await fleet.addPolicy("by-hand", { devicePlugins: [{ name: GPU }] });
  await addRefused("replica", "by-hand");
  await addRefused("job", "by-hand", ownedBy("Job", "job", "batch/v1"));
  const recover = async (...args) => {
    const { code, stdout } = await admin("recover", "by-hand", "-o", "json", ...args);
    return [code, ...JSON.parse(stdout).pods.map(({ name, result }) => `${name} ${result}`)];
  };
  assert.deepEqual(await recover("--dry-run"), [1, "job left", "replica would-delete"]);
  const unasked = await admin("recover", "by-hand");
  assert.match(unasked.stderr, /^delete default\/replica on by-hand: .*\nerror: .*pass --yes/);
  await cluster.grant("limited", CONTROLLER_RULES);
  const forbidden = await restock(cluster.kubeconfigFor("limited"), ["recover", "by-hand", "--yes"]);
  assert.match(forbidden.stdout, /replica +failed +missing permission to delete pods/);
  assert.deepEqual([unasked.code, forbidden.code, await podsOn("by-hand")], [2, 2, ["job", "replica"]]);

  assert.deepEqual(await recover("--yes"), [1, "job left", "replica deleted"]);
  assert.equal((await notes("by-hand", "RefusedPodDeleted")).length, 1);
  await fleet.deletePod("job");
  assert.deepEqual([await recover(), await podsOn("by-hand")], [[0], []]);
});

test("while another writer has the record backed off, a running node is not tainted ahead of its record", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("fought", { resources: { [GPU]: 8 } });
  await fleet.addPolicy("fought", { devicePlugins: [{ name: GPU }], gate: { whileRunning: { afterSeconds: 3600 } } });
  await fleet.statusOf("fought", ({ readyNodes }) => readyNodes === 1);
  await healthy("fought", 0);
  await fleet.conditionBecomes("fought", "ExtendedResourcesReady", "False");
  const stateIn = ({ metadata }) => metadata.annotations["restock.dev/state"];
  const closed = [];
  t.after(
    await api.watch(
      NODES,
      ({ object }) => isGated(object) && closed.push(stateIn(object)),
      "&labelSelector=pool%3Dfought",
    ),
  );

  // The sixth repeat is followed by a wait of 4 s.
  const undo = () =>
    fleet.someoneWrites("fought", { conditions: [{ type: "ExtendedResourcesReady", status: "Unknown" }] });
  for (let round = 0; round < 7; round++) {
    await undo();
    await fleet.conditionBecomes("fought", "ExtendedResourcesReady", "False");
  }
  const whileOpen = stateIn(await fleet.node("fought"));
  await fleet.editPolicy("fought", { gate: { whileRunning: { afterSeconds: 1 } } });
  await eventually(() => closed.length > 0);
  assert.notEqual(closed[0], whileOpen);
});
