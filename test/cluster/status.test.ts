import assert from "node:assert/strict";
import { test } from "node:test";
import { DAEMON_SETS, DEVICE_CLASSES, PODS } from "../../harness/api.ts";
import { CONTROLLER_RULES } from "../../harness/control-plane.ts";
import { needs, serverFlagsFor } from "../../harness/lanes.ts";
import { DONGLE, daemonSetObject, GATE, GPU, ownedBy, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ flags: serverFlagsFor("DRAExtendedResource") });
const status = (...args) => restock(cluster.kubeconfig, ["status", ...args]);
const namesIn = (table) => [...new Set(table.match(/^gpu-\d+(?= )/gm))];

const names = Array.from({ length: 60 }, (_, index) => `gpu-${index + 10}`);
await Promise.all(names.map((name) => fleet.addNode(name, { labels: { pool: "gpu" }, resources: { [GPU]: 8 } })));
await fleet.addPolicy("gpu", {
  devicePlugins: [
    { name: GPU, minimum: 8 },
    { name: "akri.sh/*", minimum: 0 },
  ],
});
await fleet.addPolicy("trying", { nodeSelector: { matchLabels: { pool: "gpu" } }, dryRun: true });
await fleet.pluginReports("gpu-42", { [GPU]: 7 });

test("a fleet shows its one problem first, then a line for each policy; wide and JSON show every node", async () => {
  const { code, stdout } = await status();
  assert.equal(
    stdout,
    `NODE     STATE     RESOURCE          DECLARED   ACTUAL   IN-USE
gpu-42   waiting   example.com/gpu   >=8        7/7      0

gpu-42:
  Missing: example.com/gpu: 7 of 8 allocatable
  In dryRun: trying
  Taints that are not restock's: node.kubernetes.io/not-ready:NoSchedule

POLICY   NODES   READY   WAITING   DEGRADED   DOWN   NOTE
gpu      60      59      1         0          0
trying   60      -       -         -          -      dryRun

Protected at a reimage: 60 of 60 nodes with devices.
Protected at a reboot: 0 of 60 nodes with devices.
  Not gpu-10, gpu-11, gpu-12, gpu-13, gpu-14 and 55 more: no stand-in answers for example.com/gpu. Fix: add it to the chart's standIn.resources, if its plugin suits the stand-in.
`,
  );
  assert.equal(code, 1);
  assert.deepEqual(namesIn((await status("-o", "wide")).stdout), names);
  const { nodes } = JSON.parse((await status("-o", "json")).stdout);
  assert.deepEqual([nodes.length, nodes[0].resources.map(({ name }) => name)], [60, [GPU, "akri.sh/*"]]);
});

test("many problems still fit a screen, and --problems shows them all", async () => {
  const troubled = names.slice(0, 40);
  await Promise.all(troubled.map((name) => fleet.pluginReports(name, { [GPU]: 7 })));
  const { stdout } = await status();
  assert.match(stdout, /^Problems on 37 more nodes: restock status --problems/m);
  assert.ok(stdout.split("\n").length <= 24, stdout);
  assert.deepEqual(namesIn((await status("--problems")).stdout), troubled);
  const healthy = await status("--problems", "gpu-69");
  assert.deepEqual([healthy.code, healthy.stdout], [0, ""]);
});

test("an unmanaged node shows its resources, and who writes each", async () => {
  await fleet.addNode("stray", { resources: { [GPU]: 2 } });
  await fleet.someoneWrites("stray", values({ [DONGLE]: 4 }));
  const { code, stdout } = await status("stray");
  assert.match(
    stdout,
    /^stray +unmanaged +example.com\/dongle +- +4\/4 +0\nstray +unmanaged +example.com\/gpu +- +2\/2 +0$/m,
  );
  assert.match(
    stdout,
    /dongle is not declared; it is written by someone\n.*gpu is not declared; it is written by kubelet\n/,
  );
  assert.equal(code, 0);
});

test("it says when no leader runs, and that changes no exit code", async (t) => {
  assert.match((await status("gpu-69")).stderr, /no leader is running.*unless restock runs without --leader-elect/);
  const operator = await operatorFor(t, cluster, {
    args: ["--leader-elect", "--leader-election-namespace=kube-public"],
  });
  await operator.logged(/became the leader/);
  assert.doesNotMatch((await status("gpu-69")).stderr, /no leader/);
  await operator.stop();
  const { code, stderr } = await status("gpu-69");
  assert.deepEqual(
    [code, stderr],
    [0, "warning: no leader is running, so no node is being repaired. Run restock check.\n"],
  );
});

const inPool = (pool) => ({ nodeSelector: { matchLabels: { pool } } });
const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
const STARTUP_TAINT = { taints: [{ key: GATE, effect: "NoSchedule" }] };

test("a node that loses a value while its policy is in dryRun lacks it, and nothing repairs it", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("paused", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("paused", { ...dongles(4), devicePlugins: [{ name: GPU }] });
  await fleet.valueBecomes("paused", DONGLE, "4/4");
  await fleet.editPolicy("paused", { dryRun: true, ...dongles(8) });
  await fleet.statusOf("paused");
  assert.equal((await status("paused")).code, 0, "a quantity that is only being tried is not missed");

  await fleet.kubeletWrites("paused", values({ [DONGLE]: 0, [GPU]: 0 }));
  const assertLacking = async () => {
    const { code, stdout } = await status("-l", "pool=paused");
    assert.match(stdout, /^paused +waiting +example.com\/dongle +4 +0\/0/m);
    assert.match(stdout, /dongle: 0 of 4 allocatable; the policy paused is in dryRun, so nothing repairs it/);
    assert.match(stdout, /gpu: 0 of 2 allocatable; the policy paused is in dryRun/);
    assert.equal(code, 1);
  };
  await assertLacking();
  await fleet.addPolicy("beside", inPool("paused"));
  await fleet.statusOf("beside");
  await assertLacking();
});

test("a pending release comes with the command that ends it", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("moved");
  await fleet.addPolicy("moved", dongles(4));
  await fleet.valueBecomes("moved", DONGLE, "4/4");
  await fleet.deletePolicy("moved");
  const [, command] = /do it now with: restock (.*)/.exec((await status("moved")).stdout);
  assert.equal((await restock(cluster.kubeconfig, [...command.split(" "), "--yes"])).code, 0);
  assert.equal(await fleet.value("moved", DONGLE), "absent");
});

test("a startup taint that nothing opens is put down to the policies that lack a gate", async () => {
  await fleet.addNode("gateless", STARTUP_TAINT);
  const gateLine = async () => /Gate \S+ (.*)/.exec((await status("gateless")).stdout)[1];
  assert.equal(await gateLine(), "is closed, and no policy selects this node to open it");
  for (const name of ["one", "two"]) await fleet.addPolicy(name, inPool("gateless"));
  await fleet.addPolicy("gateless", { gate: {}, dryRun: true });
  assert.equal(
    await gateLine(),
    "is closed, and no policy opens it: the policies one, two have no gate with this key, and the policy gateless is in dryRun",
  );
});

test("a Hold gate that has timed out says since when, which pods would not come back, and how to release it", async (t) => {
  await operatorFor(t, cluster);
  const nodeSelector = { pool: "held" };
  for (const name of ["plugin", "plugin-monitor"])
    await api.create(DAEMON_SETS, daemonSetObject(name, { nodeSelector }));
  await fleet.addNode("held", STARTUP_TAINT);
  await fleet.addPod("plugin-x7k2p", "held", { nodeSelector, metadata: ownedBy("DaemonSet", "plugin") });
  await fleet.addPolicy("held", { devicePlugins: [{ name: GPU }], gate: { timeoutSeconds: 1, onTimeout: "Hold" } });
  await eventually(async () => (await fleet.events("held", "GateTimedOut")).length > 0);
  const { stdout } = await status("held");
  assert.match(stdout, /Gate \S+ timed out, and is held since \S+ \(\d+s ago\)/);
  assert.match(stdout, /DaemonSets kept off: default\/plugin-monitor\. /);
  assert.match(
    stdout,
    /would not come back while the gate is closed: default\/plugin-x7k2p\. They need the toleration/,
  );

  for (const command of /To open it by hand: (.*)/.exec(stdout)[1].split(" && "))
    await cluster.mustKubectl(command.split(" ").slice(1));
  await fleet.settle();
  assert.equal(await fleet.gated("held"), false);
});

test("an unhealthy device gets a note where the minimum is met all the same", async () => {
  await fleet.addNode("sick", { resources: { [GPU]: 8 } });
  await fleet.addPolicy("sick", { devicePlugins: [{ name: GPU }] });
  await fleet.kubeletWrites("sick", { allocatable: { [GPU]: "7" } });
  const { code, stdout } = await status("-l", "pool=sick");
  assert.match(stdout, /^sick +ready .* 8\/7 .*gpu: only 7 of 8 are healthy/ms);
  assert.equal(code, 0);
});

test("a name that two policies declare has one row, and the winner is named", async () => {
  await fleet.addNode("twice", { resources: { [GPU]: 8 } });
  await fleet.someoneWrites("twice", values({ [DONGLE]: 4 }));
  const both = { ...inPool("twice"), devicePlugins: [{ name: GPU }] };
  await fleet.addPolicy("first", { ...both, ...dongles(4) });
  await fleet.addPolicy("second", { ...both, ...dongles(6) });
  const { stdout } = await status("twice", "-o", "wide");
  assert.deepEqual(
    stdout.match(/^twice .*/gm).map((row) => row.split(/ +/).slice(2, 7).join(" ")),
    [`${DONGLE} 4 4/4 0 first`, `${GPU} >=8 8/8 0 first,second`],
  );
  assert.match(stdout, /dongle is not advertised by the policy second: the policy first advertises it/);
});

test("a pod that may lack its device is never said to, and recover evicts it only with --possible", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("doubt", { resources: { [GPU]: 1 } });
  await fleet.addPolicy("doubt", { devicePlugins: [{ name: GPU }] });
  await fleet.addPod("suspect", "doubt", { requests: { [GPU]: 1 }, metadata: ownedBy("ReplicaSet", "r") });
  await fleet.conditionBecomes("doubt", "ExtendedResourcesReady", "True");
  await fleet.reboot("doubt");
  await fleet.valueBecomes("doubt", GPU, "0/0");
  const state = { running: { startedAt: new Date().toISOString() } };
  const containerStatuses = [{ name: "main", image: "i", imageID: "", ready: true, restartCount: 1, state }];
  await api.patch(`${PODS}/suspect/status`, { status: { containerStatuses } });
  await fleet.pluginReports("doubt", { [GPU]: 1 });
  await fleet.conditionBecomes("doubt", "ExtendedResourcesReady", "True");

  const { stdout } = await status("doubt");
  assert.match(stdout, /^doubt +maybe-degraded.*May be without their device .*default\/suspect/ms);
  assert.doesNotMatch(stdout, /Without their device/);
  assert.match((await status("-l", "pool=doubt")).stdout, /^doubt +1 +1 +0 +0 \(\+1 maybe\) +0/m);

  const recover = (...args) => restock(cluster.kubeconfig, ["recover", "doubt", "--yes", ...args]);
  const left = await recover();
  assert.match(left.stdout, /suspect +left +it may be running without .* pass --possible/);
  assert.deepEqual([left.code, (await fleet.pod("suspect")).metadata.deletionTimestamp], [1, undefined]);
  const evicted = await recover("--possible");
  assert.match(evicted.stdout, /suspect +evicted/);
  assert.equal(evicted.code, 0);
  await assert.rejects(fleet.pod("suspect"), { status: 404 });
});

test(
  "a role that was enough before a DeviceClass served the name is still enough",
  needs("DRAExtendedResource"),
  async () => {
    await api.create(DEVICE_CLASSES, { metadata: { name: "gpu" }, spec: { extendedResourceName: GPU } });
    const withoutSlices = (rule) => ({
      ...rule,
      resources: rule.resources.filter((each) => each !== "resourceslices"),
    });
    await cluster.grant("limited", CONTROLLER_RULES.map(withoutSlices));
    const { code, stderr } = await restock(cluster.kubeconfigFor("limited"), ["status", "gpu-69"]);
    assert.match(stderr, /you may not list ResourceSlices/);
    assert.equal(code, 0);
  },
);
