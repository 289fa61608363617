// A plugin's `daemonSet`: the cause that it gives, and `recovery.restartPlugins` on a fleet.
import assert from "node:assert/strict";
import { test } from "node:test";
import { DAEMON_SETS, PODS } from "../../harness/api.ts";
import { CONTROLLER_RULES, RECOVERY_RULES } from "../../harness/control-plane.ts";
import { daemonSetObject, GPU, IMAGE, MOUNTS_PLUGIN_FOLDER, ownedBy, policyObject } from "../../harness/objects.ts";
import { operatorFor, restock, shiftedEnv } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
await cluster.grant("restock", [...CONTROLLER_RULES, ...RECOVERY_RULES]);

const TOLERANT = { tolerations: [{ operator: "Exists" }] };
const showing = (state) => ({ phase: "Running", containerStatuses: [{ name: "main", image: IMAGE, state }] });
const runningFor = (seconds) =>
  showing({ running: { startedAt: new Date(Date.now() - seconds * 1000).toISOString() } });
const addPluginPod = (name, node, owner, status) =>
  fleet.addPod(name, node, {
    ...MOUNTS_PLUGIN_FOLDER,
    ...TOLERANT,
    metadata: { ...ownedBy("DaemonSet", owner), labels: { app: owner } },
    status,
  });

test("the problem and status follow the plugin's DaemonSet and pod, and none of that is written to the node", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("why", { resources: { [GPU]: 0 } });
  await fleet.addPolicy("why", { devicePlugins: [{ name: GPU }] });
  await fleet.addPod("train", "why", { requests: { [GPU]: 2 } });
  await fleet.problemOf("why", "ResourceMissing");
  assert.ok(!cluster.requests().some(({ resource }) => resource === "daemonsets"), "no policy names one yet");

  await fleet.editPolicy("why", { devicePlugins: [{ name: GPU, daemonSet: "default/why" }] });
  const says = (words) =>
    eventually(async () => {
      const { message } = await fleet.problemOf("why", "ResourceMissing");
      assert.match(message, words);
      return message;
    });
  await says(/DaemonSet default\/why does not exist/);
  const writes = () => cluster.requests().filter(({ name, resource }) => name === "why" && resource === "nodes").length;
  await fleet.settle();
  const before = writes();
  await api.create(DAEMON_SETS, daemonSetObject("why", { nodeSelector: { gpu: "yes" } }));
  await says(/does not select this node: it requires gpu=yes/);
  await api.patch(`${DAEMON_SETS}/why`, { spec: { template: { spec: { nodeSelector: null } } } });
  const message = await says(/does not tolerate the taint node.kubernetes.io\/not-ready:NoSchedule/);
  const { stdout } = await restock(cluster.kubeconfig, ["status", "why"]);
  assert.ok(stdout.includes(`${message}\n  Pods that hold ${GPU}: default/train (2)\n`), stdout);

  await addPluginPod("why-x", "why", "why", showing({ waiting: { reason: "ImagePullBackOff" } }));
  await says(/pod default\/why-x cannot pull/);
  await api.patch(`${PODS}/why-x/status`, { status: showing({ waiting: { reason: "CrashLoopBackOff" } }) });
  await says(/is crash-looping/);
  await api.patch(`${PODS}/why-x/status`, { status: runningFor(0) });
  await says(/has been running since \S+, but has reported no device/);
  assert.equal(writes(), before);
  await fleet.deletePolicy("why");
});

test("when 100 nodes lose their plugin at once, ten are restarted in an hour, whichever leader does it", async (t) => {
  const nodes = Array.from({ length: 100 }, (_, index) => `n${index}`);
  await api.create(DAEMON_SETS, daemonSetObject("plugin", { ...TOLERANT, ...MOUNTS_PLUGIN_FOLDER }));
  await Promise.all(
    nodes.map(async (name) => {
      await fleet.addNode(name, { labels: { pool: "fleet" }, resources: { [GPU]: 0 } });
      await addPluginPod(`plugin-${name}`, name, "plugin", runningFor(0));
    }),
  );
  const restarted = async () => {
    const left = (await api.list(`${PODS}?labelSelector=app%3Dplugin`)).map(({ metadata }) => metadata.name);
    return nodes.filter((name) => !left.includes(`plugin-${name}`));
  };
  const unrecovered = (operator, count) =>
    becomes(() => operator.metric('restock_problems{policy="fleet",reason="NotRecovered"}'), count);
  /** Each leader starts with no memory, and with so many seconds gone by. */
  let operator = null;
  const nextLeader = async (clockShiftSeconds, options = {}) => {
    await operator?.stop("SIGKILL");
    operator = await operatorFor(t, cluster, { clockShiftSeconds, ...options });
  };

  const spec = { devicePlugins: [{ name: GPU, daemonSet: "default/plugin" }], recovery: { restartPlugins: true } };
  const preview = await restock(cluster.kubeconfig, ["plan", "-f", "-", "--fail-on", "risk"], {
    input: JSON.stringify(policyObject("fleet", spec)),
    env: shiftedEnv(400),
  });
  assert.match(preview.stdout, /! Recovery would delete default\/plugin-n0: it is the plugin for example.com\/gpu/);
  assert.deepEqual([preview.code, /Recovery would remove 100 pods/.test(preview.stderr)], [1, true]);

  await fleet.addPolicy("fleet", { ...spec, dryRun: true });
  await nextLeader(400);
  await fleet.statusOf("fleet", ({ wouldChangeNodes }) => wouldChangeNodes === 100);
  await fleet.editPolicy("fleet", { dryRun: false });
  await fleet.statusOf("fleet", ({ waitingNodes }) => waitingNodes === 100);
  assert.deepEqual(await restarted(), [], "the five minutes have only begun");

  // This leader records its ten, and is gone before it has deleted any.
  const proxy = await proxyFor(t, cluster);
  proxy.decide = ({ method }) => (method === "DELETE" ? "silence" : undefined);
  await nextLeader(900, { kubeconfig: proxy.kubeconfig });
  const tried = () => [
    ...new Set(proxy.seen.filter(({ method }) => method === "DELETE").map(({ path }) => path.split("-").at(-1))),
  ];
  await eventually(() => tried().length >= 10);
  await unrecovered(operator, 90);

  await nextLeader(960);
  await becomes(async () => (await restarted()).sort(), tried().sort());
  await becomes(() => operator.metric('restock_plugin_restarts_total{daemonset="default/plugin"}'), 10);
  const first = await restarted();
  await eventually(async () => (await fleet.events(first[0], "PluginRestarted")).length === 1);
  await Promise.all(first.map((name) => addPluginPod(`again-${name}`, name, "plugin", runningFor(0))));
  for (const name of first)
    await eventually(async () =>
      (await fleet.node(name)).metadata.annotations["restock.dev/state"].includes('"spent"'),
    );

  await nextLeader(4200);
  await unrecovered(operator, 100);
  assert.deepEqual(await restarted(), first);

  // The hour is over. The replacements are as silent as the pods before them, and are left alone.
  await nextLeader(4800);
  await becomes(async () => (await restarted()).length, 20);
  await unrecovered(operator, 90);
  const deleted = cluster.requests().filter(({ verb, resource }) => verb === "delete" && resource === "pods");
  assert.deepEqual(deleted.map(({ name }) => name).sort(), (await restarted()).map((name) => `plugin-${name}`).sort());
  assert.equal(deleted.length, 20);
});
