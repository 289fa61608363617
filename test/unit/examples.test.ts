// The example files, on nodes as their plugins and labellers leave them.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { parse } from "yaml";
import { conditionIn, isGated, valueIn, values } from "../../harness/objects.ts";
import { status } from "../../src/cli/commands/status/query.ts";
import { readPolicyFiles } from "../../src/cli/input/policies.ts";
import { toleratesGate } from "../../src/cli/kept-off.ts";
import {
  inputFor,
  later,
  rawNode,
  readPolicy,
  reasonsIn,
  rebooted,
  reconcile,
  withStatus,
} from "../support/planning.ts";

const nvidia = await readPolicyFiles(["examples/nvidia-gpus.yaml"]);
const sriov = await readPolicyFiles(["examples/sr-iov.yaml"]);

const conditionOn = ({ node }) => conditionIn(node, "ExtendedResourcesReady");
const confirming = ([{ name }], names) => ({ confirmedPlugins: new Map([[name, names]]) });

function assertReady(planned, policies, options) {
  assert.deepEqual([conditionOn(planned).status, isGated(planned.node), reasonsIn(planned)], ["True", false, []]);
  const { state, notes } = status(inputFor(planned.node, policies, options));
  assert.deepEqual([state, notes], ["ready", []]);
}

function testLayout(title, policies, labels, resources) {
  const live = Object.entries(resources).filter(([, count]) => count > 0);
  const alone = confirming(
    policies,
    live.map(([name]) => name),
  );

  test(`${title}: a healthy node is ready, and after a boot is gated just until its plugin is back`, () => {
    // In a pool of its like, and in one whose other nodes have confirmed every exact name.
    for (const pool of [alone, {}]) {
      const running = reconcile(rawNode({ labels, resources }), policies, pool);
      assertReady(running, policies, pool);
      const booted = reconcile(rebooted(running.node), policies, pool);
      assert.ok(isGated(booted.node));
      for (const [name] of live) assert.equal(valueIn(booted.node, name), "0/0");
      assertReady(reconcile(withStatus(booted.node, values(resources)), policies, later(10, pool)), policies, pool);
    }
  });

  test(`${title}: a new node with one unhealthy device is gated, and the condition names it`, () => {
    for (const [name, count] of live) {
      const node = withStatus(rawNode({ labels, resources, ageSeconds: 1 }), {
        allocatable: { [name]: `${count - 1}` },
      });
      const planned = reconcile(node, policies, alone);
      assert.deepEqual(
        [isGated(planned.node), conditionOn(planned).message],
        [true, `${name}: ${count - 1} of ${count} healthy`],
      );
    }
  });
}

const gpuLabels = (count) => ({ pool: "gpu", ...(count !== undefined && { "nvidia.com/gpu.count": String(count) }) });
const prefixed = (counts) =>
  Object.fromEntries(Object.entries(counts).map(([name, count]) => [`nvidia.com/${name}`, count]));

// gpu.count is the number of cards, except under the single strategy, where it is that of MIG devices.
for (const [title, count, resources] of [
  ["whole GPUs", 8, { gpu: 8 }],
  ["whole GPUs with no GPU Feature Discovery", undefined, { gpu: 8 }],
  ["MIG single", 56, { gpu: 56 }],
  ["MIG mixed, two of eight cards split", 8, { gpu: 6, "mig-1g.10gb": 14 }],
  ["MIG mixed, all cards split", 8, { "mig-1g.10gb": 16, "mig-2g.20gb": 8, "mig-3g.40gb": 8 }],
  ["MIG mixed, one device to a card", 8, { "mig-7g.80gb": 8 }],
  ["time-slicing", 8, { gpu: 32 }],
  ["time-slicing, renamed", 8, { "gpu.shared": 32 }],
  ["time-sliced MIG devices, renamed", 2, { gpu: 1, "mig-1g.5gb.shared": 14 }],
  ["names left from an earlier layout", 8, { gpu: 0, "mig-2g.20gb": 0, "gpu.shared": 32 }],
])
  testLayout(`NVIDIA, ${title}`, nvidia, gpuLabels(count), prefixed(resources));

test("NVIDIA: a node that has lost a card is not ready, though gpu.count has fallen with it, nor is one with none", () => {
  for (const [count, resources, expected] of [
    [7, { gpu: 7 }, "7 of 8"],
    [8, { gpu: 7 }, "7 of 8"],
    [8, { gpu: 6, "mig-1g.10gb": 0 }, "6 of 8"],
    [undefined, {}, "0 of 8"],
  ]) {
    const planned = reconcile(rawNode({ labels: gpuLabels(count), resources: prefixed(resources) }), nvidia);
    assert.equal(conditionOn(planned).message, `nvidia.com/*: ${expected} allocatable`);
  }
});

const NVIDIA_TEXT = readFileSync("examples/nvidia-gpus.yaml", "utf8");

test("NVIDIA: with the minimum that the example gives for split or shared cards, a lost one shows there too", () => {
  for (const [advice, name, perCard] of [
    [/(\d+) with four/, "gpu.shared", 4],
    [/(\d+) with seven/, "mig-1g.10gb", 7],
  ]) {
    const edited = NVIDIA_TEXT.replace("minimum: 8", `minimum: ${advice.exec(NVIDIA_TEXT)[1]}`);
    const stateWith = (cards) => {
      const node = rawNode({ labels: gpuLabels(cards), resources: prefixed({ [name]: cards * perCard }) });
      return conditionOn(reconcile(node, [readPolicy(parse(edited))])).status;
    };
    assert.deepEqual([stateWith(8), stateWith(7)], ["True", "False"]);
  }
});

test("NVIDIA: the example names the tolerations of every component that a node's GPUs wait for", () => {
  const [toleration] = /\{key: .*\}/.exec(NVIDIA_TEXT);
  assert.ok(toleratesGate([parse(toleration)], nvidia[0].spec.gate.taintKey));
  const nfd = ["node-feature-discovery", "nfd"].flatMap((chart) => [`${chart}.worker`, `${chart}.master`]);
  for (const component of ["daemonsets", "operator", ...nfd])
    assert.ok(NVIDIA_TEXT.includes(` ${component}.tolerations`), component);
});

test("NVIDIA: a name from an earlier layout is deleted after an hour, unless it is listed exactly", () => {
  const resources = prefixed({ gpu: 0, "mig-2g.20gb": 0, "gpu.shared": 32 });
  const { node } = reconcile(reconcile(rawNode({ labels: gpuLabels(8), resources }), nvidia).node, nvidia, later(3600));
  assert.deepEqual(
    Object.keys(resources).map((name) => valueIn(node, name)),
    ["0/0", "absent", "32/32"],
  );
});

const SRIOV_LABELS = { "feature.node.kubernetes.io/network-sriov.capable": "true" };
const SAMPLE_POOLS = ["intel_sriov_netdevice", "intel_sriov_dpdk", "mlnx_sriov_rdma", "brcm_sriov_bnxt"].map(
  (pool) => `intel.com/${pool}`,
);

for (const pool of SAMPLE_POOLS) testLayout(`SR-IOV, ${pool}`, sriov, SRIOV_LABELS, { [pool]: 4 });

test("a recreated Node gets 0/0 for the name that its pool has, and for no other", () => {
  for (const [policies, labels, names] of [
    [nvidia, gpuLabels(), ["nvidia.com/gpu", "nvidia.com/gpu.shared", "nvidia.com/mig-1g.10gb"]],
    [sriov, SRIOV_LABELS, SAMPLE_POOLS],
  ])
    for (const name of names) {
      const { node } = reconcile(rawNode({ labels, ageSeconds: 1 }), policies, confirming(policies, [name]));
      assert.deepEqual(
        names.map((each) => valueIn(node, each)),
        names.map((each) => (each === name ? "0/0" : "absent")),
      );
    }
});

test("SR-IOV: the patch that the example gives lets the plugin past the example's gate", () => {
  const [, patch] = /'(\{.*\})'/.exec(readFileSync("examples/sr-iov.yaml", "utf8"));
  assert.ok(toleratesGate(JSON.parse(patch).spec.template.spec.tolerations, sriov[0].spec.gate.taintKey));
});
