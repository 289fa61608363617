import assert from "node:assert/strict";
import { test } from "node:test";
import { DEVICE_CLASSES } from "../../harness/api.ts";
import { CONTROLLER_RULES } from "../../harness/control-plane.ts";
import { needs, serverFlagsFor } from "../../harness/lanes.ts";
import { DONGLE, GPU, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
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
