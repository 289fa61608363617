import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { DONGLE, GATE, GPU, IMAGE, ownedBy, podObject, requiring } from "../../harness/objects.ts";
import { restock, startOperator } from "../../harness/operator.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const status = (...args) => restock(cluster.kubeconfig, ["status", ...args]);
const ONE_GPU = { requests: { [GPU]: 1 } };
const showing = (state, more = {}) => ({
  phase: "Running",
  startTime: new Date().toISOString(),
  containerStatuses: [{ name: "main", image: IMAGE, state, ...more }],
});
const running = (more = {}) => showing({ running: { startedAt: new Date().toISOString() } }, more);

async function addNode(name, gpus, { labels = {}, taints = [], ...options } = {}) {
  await fleet.addNode(name, { labels: { pool: "gpu", name, ...labels }, resources: { [GPU]: gpus }, ...options });
  await fleet.editTaints(name, () => taints.map((key) => ({ key, effect: "NoSchedule" })));
}

const operator = await startOperator(cluster);
await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU, minimum: 1, daemonSet: "default/plugin" }] });
await addNode("empty", 0);
await addNode("full", 1);
await addNode("gated", 1, { taints: [GATE] });
await addNode("tainted", 1, { taints: ["theirs"] });
await addNode("other", 8, { labels: { zone: "b" } });
await addNode("reimaged", 1);
await fleet.addPod("healthy", "full", { ...ONE_GPU, status: running() });
await fleet.addPod("suspect", "reimaged", ONE_GPU);
await fleet.conditionBecomes("reimaged", "ExtendedResourcesReady", "True");
await fleet.reboot("reimaged");
await fleet.valueBecomes("reimaged", GPU, "0/0");
await api.patch(`${PODS}/suspect/status`, { status: running({ restartCount: 1 }) });
await fleet.pluginReports("reimaged", { [GPU]: 1 });
await fleet.conditionBecomes("reimaged", "ExtendedResourcesReady", "True");
await operator.stop();

await addNode("rebooted", 0, { bootID: "second" });
await fleet.addPod("held", "rebooted", { ...ONE_GPU, status: showing({ waiting: {} }) });
const leftAt = new Date(Date.now() + 60_000).toISOString();
await fleet.annotate("rebooted", {
  "restock.dev/stand-in": JSON.stringify({ bootID: "second", registered: [GPU], leftAt }),
});
await fleet.addPod("refused", "empty", {
  ...ONE_GPU,
  metadata: ownedBy("ReplicaSet", "r"),
  status: { phase: "Failed", reason: `OutOf${GPU}`, message: "Pod was rejected: not enough" },
});
await fleet.addPod("failed", "full", { status: { phase: "Failed" } });
await fleet.addPod("risky", "other", { nodeSelector: { gone: "label" } });
await fleet.addPod("orphan", "no-such-node");
await fleet.addPod("exposed", "other", { ...ONE_GPU, status: running() });
await fleet.kubeletWrites("other", { allocatable: { [GPU]: "7" } });
await fleet.addNode("unmanaged", { resources: { "other.io/nic": 0 } });
await fleet.addPod("undeclared", "unmanaged", { requests: { "other.io/nic": 1 }, status: running() });
const notInB = { matchExpressions: [{ key: "zone", operator: "NotIn", values: ["b"] }] };
for (const [name, spec] of Object.entries({
  queued: { ...ONE_GPU, affinity: requiring(notInB) },
  greedy: { requests: { [GPU]: 9 }, nodeSelector: { zone: "b" } },
  fits: { ...ONE_GPU, nodeSelector: { zone: "b" } },
  misspelt: { requests: { [DONGLE]: 1 } },
  plain: {},
}))
  await api.create(PODS, podObject(name, spec));
await api.patch(`${PODS}/fits/status`, {
  status: { conditions: [{ type: "PodScheduled", status: "False", message: "1 Insufficient cpu." }] },
});

describe("status pod/NAME", { concurrency: 2 }, () => {
  for (const [name, state, code, words] of [
    ["healthy", "ok", 0, /^Nothing shows that it is held/m],
    ["failed", "finished", 0, /^It has finished \(Failed\)/m],
    ["refused", "refused", 1, /^Refused: .*not enough\)\. The node still lacks .*does not exist.*recover empty$/m],
    ["held", "held", 1, /^Held: .*starts once the plugin for example.com\/gpu has registered.*does not exist/m],
    ["risky", "at-risk", 1, /^AtRisk: a kubelet restart would kill it \(NodeAffinity\).*kubectl label node other/m],
    ["suspect", "maybe-without-device", 1, /^MaybeWithoutDevice: the container main may be running without/m],
    [
      "exposed",
      "maybe-without-device",
      1,
      /^ResourceMissing: the node is missing devices, and this pod's may be one of them/m,
    ],
    ["undeclared", "maybe-without-device", 1, /other.io\/nic has a capacity\/allocatable of 0\/0/],
    ["orphan", "unknown", 1, /^NodeGone: /m],
    ["greedy", "pending", 1, /^TooFew on other: example.com\/gpu: 7 allocatable, and the pod requests 9$/m],
    ["fits", "pending", 1, /^OtherCause on other: .*^The scheduler says: 1 Insufficient cpu\.$/ms],
    ["misspelt", "pending", 1, /^NoNodeHasIt: no node has example.com\/dongle/m],
    ["plain", "pending", 1, /requests no extended resource/],
  ]) {
    test(`the pod ${name} is ${state}`, async () => {
      const shown = await status(`pod/${name}`);
      assert.match(shown.stdout, new RegExp(`^default/${name} +${state} `, "m"), shown.stdout + shown.stderr);
      assert.match(shown.stdout, words);
      assert.equal(shown.code, code);
    });
  }

  test("a Pending pod has a reason for each node that has its resource, or should have", async () => {
    const { pod } = JSON.parse((await status("pod/queued", "-n", "default", "-o", "json")).stdout);
    assert.deepEqual(
      pod.findings.map(({ reason, nodes }) => `${reason} ${nodes}`),
      [
        "ResourceMissing empty,rebooted",
        "GateClosed gated",
        "InUse full",
        "InUse reimaged",
        "Tainted tainted",
        "NotSelected other",
      ],
    );
    assert.match(pod.findings[0].message, /0 of 1 allocatable; the plugin's DaemonSet default\/plugin does not exist/);
    assert.match(pod.findings[2].message, /1 allocatable, of which 1 in use by default\/healthy/);
    assert.deepEqual([pod.state, pod.node, pod.requests], ["pending", null, [{ name: GPU, amount: "1" }]]);
  });

  for (const [args, words] of [
    [["pod/healthy", "-n", "kube-system"], /there is no pod named "healthy" in the namespace "kube-system"/],
    [["pod/"], /"" is not a valid name/],
    [["pod/healthy", "--problems"], /do not go with pod\/NAME/],
    [["full", "-n", "default"], /--namespace goes with a pod/],
  ]) {
    test(`${args.join(" ")} is an error`, async () => {
      const { code, stderr } = await status(...args);
      assert.match(stderr, words);
      assert.equal(code, 2);
    });
  }
});
