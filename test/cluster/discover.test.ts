import assert from "node:assert/strict";
import { test } from "node:test";
import { CRDS, NODES, POLICIES, SLICES } from "../../harness/api.ts";
import { canTest } from "../../harness/lanes.ts";
import { DONGLE, sliceObject, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { eventually, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false });

const GPU = "nvidia.com/gpu";
const EFA = "vpc.amazonaws.com/efa";
const TYPE = "node.kubernetes.io/instance-type";

const add = (name, labels, resources = {}, more = {}) =>
  fleet.addNode(name, {
    labels: { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", ...labels },
    resources,
    ...more,
  });
const writes = (manager, name, amounts) =>
  api.strategicPatch(`${NODES}/${name}/status`, { status: values(amounts) }, { manager });

async function addFleet(hasDra) {
  const gpus = { "karpenter.sh/nodepool": "gpu", [TYPE]: "p4d.24xlarge" };
  for (const name of ["gpu-1", "gpu-2", "gpu-3", "gpu-sick", "gpu-dead", "gpu-down"])
    await add(name, gpus, { [GPU]: 8, [EFA]: 4 });
  await add("gpu-short", gpus, { [GPU]: 7, [EFA]: 4 });
  await add("gpu-new", gpus);
  await fleet.kubeletWrites("gpu-sick", { allocatable: { [GPU]: "7" } });
  await fleet.pluginReports("gpu-dead", { [GPU]: 0 });
  await fleet.setReady("gpu-down", "Unknown");

  const mig = (config) => ({ "cloud.google.com/gke-nodepool": "mig", "nvidia.com/mig.config": config });
  await add("mig-1", mig("all-1g.5gb"), { [GPU]: 0, "nvidia.com/mig-1g.5gb": 7 });
  await add("mig-2", mig("all-3g.20gb"), { "nvidia.com/mig-3g.20gb": 2 });
  await add("sliced-1", { agentpool: "sliced", "nvidia.com/gpu.count": "1" }, { "nvidia.com/gpu.shared": 4 });
  await add("sriov-1", { pool: "010" }, { "intel.com/intel_sriov_netdevice": 16 });

  await add("small-1", { pool: "licensed", [TYPE]: "small" });
  await add("large-1", { pool: "licensed", [TYPE]: "large" });
  const patch = JSON.stringify({ status: values({ [DONGLE]: 2 }) });
  await cluster.mustKubectl(["patch", "node", "small-1", "--subresource=status", "-p", patch]);
  await writes("curl", "large-1", { [DONGLE]: 10_000 });

  await add("nfd-1", { pool: "nfd" }, {}, { annotations: { "nfd.node.kubernetes.io/extended-resources": "sgx" } });
  await writes("nfd-master", "nfd-1", { "feature.node.kubernetes.io/sgx": 1, "sgx.intel.com/epc": "64Mi" });
  await add("eni-1", { "eks.amazonaws.com/nodegroup": "eni" });
  await writes("vpc-resource-controller", "eni-1", { "vpc.amazonaws.com/pod-eni": 9 });
  await add("plain-1", {});
  for (const [name, devices] of Object.entries(hasDra ? { "dra-1": 4, "dra-2": 4, "dra-short": 3 } : {})) {
    await add(name, { pool: "dra" });
    await api.create(SLICES, sliceObject(name, "gpu.example.com", devices));
  }
}

const valuesAndTaints = async () =>
  (await api.list(NODES)).map(({ metadata, spec, status }) => [
    metadata.name,
    spec.taints,
    status.capacity,
    status.allocatable,
  ]);

test("what discover prints for a mixed fleet applies as it is, changes no healthy node, and leaves each ready", async (t) => {
  const hasDra = canTest(t, "DynamicResourceAllocation");
  await addFleet(hasDra);
  const limited = () => restock(cluster.kubeconfigFor("limited"), ["discover"]);
  const mayList = (...rules) =>
    cluster.grant(
      "limited",
      rules.map(([group, resource]) => ({ apiGroups: [group], resources: [resource], verbs: ["list"] })),
    );

  await mayList(["", "nodes"]);
  await succeeds(async () => {
    const { code, stderr } = await limited();
    assert.equal(code, 0, stderr);
    assert.match(stderr, /may not list ResourceSlices/);
  });
  await mayList(["", "nodes"], ["resource.k8s.io", "*"], ["restock.dev", "*"]);
  const { stdout, stderr } = await eventually(async () => {
    const result = await limited();
    assert.doesNotMatch(result.stderr, /may not list/);
    return result;
  });
  // The one request with no resource asks whether the cluster has the CRD.
  const asked = cluster
    .requests()
    .filter(({ resource }) => resource)
    .map(({ verb, resource }) => `${verb} ${resource}`);
  assert.deepEqual(
    new Set(asked),
    new Set(["nodes", "noderesourcepolicies", "resourceslices", "deviceclasses"].map((each) => `list ${each}`)),
  );

  const odd = ["gpu-dead", "gpu-down", "gpu-new", "gpu-short", "gpu-sick"];
  assert.deepEqual(
    stderr
      .match(/^[\w-]+(?=: )/gm)
      .filter((name, index, all) => all.indexOf(name) === index)
      .sort(),
    odd,
  );

  const kinds = hasDra ? "nodes,resourceslices" : "nodes";
  const dump = await cluster.kubectl(["get", kinds, "-o", "yaml", "--show-managed-fields"]);
  assert.equal((await restock(undefined, ["discover", "--nodes", "-"], { input: dump.stdout })).stdout, stdout);

  const before = await valuesAndTaints();
  await cluster.installCrd();
  await cluster.mustKubectl(["apply", "-f", "-"], { input: stdout });
  const policies = await api.list(POLICIES);
  const declared = policies.flatMap(({ metadata, spec }) =>
    ["advertise", "devicePlugins", "waitFor", "draDrivers"].flatMap((list) =>
      (spec[list] ?? []).map((each) => `${metadata.name} ${list} ${each.name} ${each.quantity ?? each.minimum}`),
    ),
  );
  assert.deepEqual(declared, [
    "all-plugins devicePlugins * undefined",
    `gpu-p4d-24xlarge devicePlugins ${GPU} 8`,
    `gpu-p4d-24xlarge devicePlugins ${EFA} 4`,
    `licensed-large advertise ${DONGLE} 10000`,
    `licensed-small advertise ${DONGLE} 2`,
  ]);

  await operatorFor(t, cluster);
  for (const { metadata } of policies) await fleet.statusOf(metadata.name, ({ stalled }) => stalled?.status !== "True");
  for (const [name] of before.filter(([name]) => name !== "gpu-down"))
    await fleet.conditionBecomes(name, "ExtendedResourcesReady", odd.includes(name) ? "False" : "True");
  await fleet.conditionBecomes("plain-1", "KubeletRestartSafe", "True");
  await fleet.settle();
  // A node that is down has its stale values stripped, and a new one gets a 0 for what its type must have.
  const others = (all) => all.filter(([name]) => name !== "gpu-down" && name !== "gpu-new");
  assert.deepEqual(others(await valuesAndTaints()), others(before));

  const again = await limited();
  assert.equal(again.stdout, "");
});

test("export reads the cluster's policies, and checks their labels against its NodePools", async () => {
  await fleet.addPolicy("slots", { advertise: [{ name: "example.com/slots", quantity: 4 }] });
  const exported = async () => {
    const { code, stdout, stderr } = await restock(cluster.kubeconfig, ["export", "karpenter", "-o", "json"]);
    return { code, stderr, slots: JSON.parse(stdout).items.find(({ metadata }) => metadata.name === "restock-slots") };
  };
  const unchecked = await exported();
  assert.deepEqual([unchecked.code, unchecked.slots.spec.capacity], [0, { "example.com/slots": "4" }]);
  assert.match(unchecked.stderr, /no NodePool was read/);

  const schema = { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } };
  await api.create(CRDS, {
    metadata: { name: "nodepools.karpenter.sh" },
    spec: {
      group: "karpenter.sh",
      scope: "Cluster",
      names: { kind: "NodePool", plural: "nodepools" },
      versions: [{ name: "v1", served: true, storage: true, schema }],
    },
  });
  await succeeds(() =>
    api.create("/apis/karpenter.sh/v1/nodepools", {
      apiVersion: "karpenter.sh/v1",
      kind: "NodePool",
      metadata: { name: "default" },
      spec: { template: { metadata: { labels: { team: "a" } } } },
    }),
  );
  const checked = await exported();
  assert.deepEqual([checked.code, checked.slots], [1, undefined]);
  assert.match(checked.stderr, /the selector of the policy slots: no NodePool has pool/);
});
