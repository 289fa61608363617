// A fleet of 71 nodes, from `discover` to the next node group.
import assert from "node:assert/strict";
import { test } from "node:test";
import { NODES } from "../../harness/api.ts";
import { conditionIn, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();

const GPU = "nvidia.com/gpu";
const LICENCE = "example.com/licence";

const labelsOf = (name, more) => ({ "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", ...more });
const add = (name, labels, resources = {}) => fleet.addNode(name, { labels: labelsOf(name, labels), resources });
const group = (name, type) => ({ "eks.amazonaws.com/nodegroup": name, "node.kubernetes.io/instance-type": type });
const ask = (...args) => restock(cluster.kubeconfig, args);

for (let index = 0; index < 30; index++) {
  const [name, cards] = [`metal-${index}`, index === 20 ? 7 : 8];
  await add(name, { "nvidia.com/gpu.product": "H100", "nvidia.com/gpu.count": `${cards}` }, { [GPU]: cards });
  const status = values({ [LICENCE]: index < 11 ? 4 : 8 });
  if (index < 12) await api.strategicPatch(`${NODES}/${name}/status`, { status }, { manager: "kubectl-patch" });
}
for (let index = 0; index < 18; index++) {
  await add(`train-${index}`, group("train", "p4d.24xlarge"), { [GPU]: 8, "vpc.amazonaws.com/efa": 4 });
  await add(`serve-${index}`, group("serve", "g5.xlarge"), { [GPU]: 1 });
}
for (let index = 0; index < 5; index++) await add(`cpu-${index}`, group("cpu", "m5.large"));

const waiting = async () =>
  (await api.list(NODES))
    .filter((node) => conditionIn(node, "ExtendedResourcesReady")?.status !== "True")
    .map(({ metadata }) => metadata.name);
const protectedNodes = (operator, reimage) =>
  operator.metric(`restock_device_nodes{reimage="${reimage}",reboot="false"}`);

test("with no policy, status, check and the metrics say that the nodes with devices are not protected", async (t) => {
  const operator = await operatorFor(t, cluster);
  await becomes(() => protectedNodes(operator, false), 66);
  const { code, stdout } = await ask("status");
  assert.equal(code, 0);
  assert.match(
    stdout,
    /at a reimage: 0 of 66 nodes with devices.\n +Not metal-0, .* no live policy lists nvidia.com\/gpu, .*Fix: .*all-plugins/,
  );
  assert.match(stdout, /at a reboot: 0 of 66 nodes with devices.\n +Not metal-0, .*Fix: .*standIn.resources/);
  const { nodes } = JSON.parse((await ask("status", "-o", "json")).stdout);
  assert.deepEqual([nodes.length, nodes[0].protection], [66, { reimage: false, reboot: false }]);
  const { checks } = JSON.parse((await ask("check", "-o", "json")).stdout);
  assert.equal(checks.find(({ name }) => name === "coverage").result, "warning");
});

test("discover is short and names the node with 7 GPUs; applied, it changes no value, and no healthy node waits", async (t) => {
  const { stdout } = await ask("discover");
  assert.ok(stdout.split("\n").length <= 90, stdout);
  assert.deepEqual(stdout.match(/^# \S+: .*/gm), [`# metal-20: ${GPU} is 7/7, where nodes like it have 8`]);
  const allValues = async () => (await api.list(NODES)).map(({ spec, status }) => [spec.taints, status.allocatable]);
  const before = await allValues();
  await cluster.mustKubectl(["apply", "-f", "-"], { input: stdout });
  const operator = await operatorFor(t, cluster);
  await becomes(waiting, []);
  await fleet.settle();
  assert.deepEqual(await allValues(), before);
  assert.equal(await protectedNodes(operator, true), 66);
  assert.equal((await ask("discover")).stdout, "");
});

test("a node in a new node group is protected, and a paused one is named", async (t) => {
  await operatorFor(t, cluster);
  await add("next-0", group("next", "p5.48xlarge"), { [GPU]: 8 });
  await fleet.conditionBecomes("next-0", "ExtendedResourcesReady", "True");
  await fleet.annotate("serve-0", { "restock.dev/paused": "true" });
  assert.match(
    (await ask("status")).stdout,
    /at a reimage: 66 of 67 nodes with devices.\n +Not serve-0: restock is paused/,
  );
  await fleet.reboot("next-0");
  await fleet.valueBecomes("next-0", GPU, "0/0");
  await fleet.kubeletWrites("next-0", { capacity: { [GPU]: "8" }, allocatable: { [GPU]: "1" } });
  const { code, stdout } = await ask("status", "next-0");
  assert.deepEqual([code, /1 of 8 allocatable/.test(stdout)], [1, true]);
});

test("a node that is recreated under a GPU pod, and whose driver fails, waits", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addPod("training", "metal-0", { requests: { [GPU]: 1 } });
  await fleet.deleteNode("metal-0");
  await add("metal-0", {});
  await fleet.valueBecomes("metal-0", GPU, "0/0");
  await fleet.valueBecomes("metal-0", LICENCE, "4/4");
  await fleet.deletePod("training");
  await fleet.settle();
  assert.equal(JSON.parse((await ask("status", "metal-0", "-o", "json")).stdout).nodes[0].state, "waiting");
});
