// Nodes and pods of the size that real ones have.
import { createHash, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { parse } from "yaml";
import { NODES, PODS, POLICIES } from "../harness/api.ts";
import { DONGLE, GPU, policyObject, values } from "../harness/objects.ts";

export const POLICY = "bench";
const WHOLE_FLEET = { matchLabels: { fleet: "bench" } };
/** No other number in a node's record is near it, so the floor can find it there. */
export const FIRST_QUANTITY = 7001;
const DEVICES = { [GPU]: 8, [DONGLE]: FIRST_QUANTITY, "example.com/nic": 2 };

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const nodeName = (index) => `bench-${String(index).padStart(5, "0")}`;
const hash = (text, length) => createHash("sha256").update(text).digest("hex").slice(0, length);

async function inParallel(items, concurrency, work) {
  const queue = items.values();
  await Promise.all(
    range(concurrency).map(async () => {
      for (const item of queue) await work(item);
    }),
  );
}

const condition = (type, status) => ({
  type,
  status,
  reason: `Kubelet${type}`,
  message: "kubelet reports this",
  lastHeartbeatTime: "2026-01-01T00:00:00Z",
  lastTransitionTime: "2026-01-01T00:00:00Z",
});

/** What a reboot leaves in a record for good. It differs from node to node, and restock adds the rest. */
function stateAfterBoot(index) {
  const [bootedAt, bootToldAt] = [0, 40_000].map((ms) => new Date(Date.UTC(2026, 0, 1) + index * 1001 + ms));
  return JSON.stringify({ format: 3, claims: [{ policy: POLICY, phase: "active" }], bootedAt, bootToldAt });
}

/** Registered and then reported by "kubelet", so that its managedFields are as long as real ones. */
async function addNode(api, index) {
  const name = nodeName(index);
  const labels = {
    ...Object.fromEntries(range(26).map((label) => [`label-${label}`, `value-${index % (label + 1)}`])),
    "kubernetes.io/hostname": name,
    "kubernetes.io/os": "linux",
    fleet: "bench",
    shard: String(index % 100),
  };
  const status = {
    ...values({ cpu: 64, memory: "263846912Ki", pods: 110, "ephemeral-storage": "500Gi", ...DEVICES }),
    conditions: [
      condition("MemoryPressure", "False"),
      condition("DiskPressure", "False"),
      condition("PIDPressure", "False"),
      condition("Ready", "True"),
    ],
    addresses: [{ type: "Hostname", address: name }],
    nodeInfo: {
      bootID: randomUUID(),
      machineID: hash(name, 32),
      systemUUID: randomUUID(),
      kubeletVersion: "v1.34.3",
      operatingSystem: "linux",
    },
    images: range(50).map((image) => ({
      names: [`app-${image}:${hash(`${image}`, 7)}`],
      sizeBytes: 100_000_000 + image,
    })),
  };
  await api.create(
    NODES,
    {
      metadata: {
        name,
        labels,
        annotations: { "node.alpha.kubernetes.io/ttl": "0", "restock.dev/state": stateAfterBoot(index) },
      },
    },
    { manager: "kubelet" },
  );
  await api.strategicPatch(`${NODES}/${name}/status`, { status }, { manager: "kubelet" });
}

export const addNodes = (api, count) => inParallel(range(count), 16, (index) => addNode(api, index));

/** One of 1,000 workloads. Every tenth is like a DaemonSet's, whose pods each have an affinity of their own. */
export async function addPod(api, index, nodes, { nodeSelector = {}, devices = {} } = {}) {
  const [workload, node] = [(index * 7 + Math.floor(index / nodes)) % 1000, nodeName(index % nodes)];
  const name = `workload-${workload}-${hash(`${index}`, 15)}`;
  const requests = { cpu: `${100 + workload}m`, memory: `${64 + workload}Mi`, ...devices };
  const matchFields = [{ key: "metadata.name", operator: "In", values: [node] }];
  await api.create(PODS, {
    metadata: {
      name,
      labels: { app: `workload-${workload}`, "pod-template-hash": hash(`${workload}`, 10) },
      annotations: { "example.com/checksum": hash(name, 64) },
      ownerReferences: [
        {
          apiVersion: "apps/v1",
          kind: "ReplicaSet",
          name: `workload-${workload}`,
          uid: hash(`${workload}`, 32),
          controller: true,
        },
      ],
    },
    spec: {
      nodeName: node,
      nodeSelector: { fleet: "bench", ...nodeSelector },
      affinity:
        workload % 10 === 0
          ? {
              nodeAffinity: {
                requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchFields }] },
              },
            }
          : undefined,
      containers: [
        {
          name: "main",
          image: `example.com/app-${workload}:1`,
          env: range(5).map((variable) => ({
            name: `SETTING_${variable}`,
            value: hash(`${workload}/${variable}`, 24),
          })),
          resources: { requests, limits: requests },
        },
      ],
    },
  });
  await api.patch(
    `${PODS}/${name}/status`,
    { status: { phase: "Running", startTime: "2026-01-01T00:00:00Z" } },
    { manager: "kubelet" },
  );
  return name;
}

export const addPods = (api, count, nodes) => inParallel(range(count), 16, (index) => addPod(api, index, nodes));

export const advertising = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });

export async function addPolicy(api) {
  await api.create(POLICIES, parse(readFileSync("examples/all-plugins.yaml", "utf8")));
  await api.create(POLICIES, policyObject(POLICY, { nodeSelector: WHOLE_FLEET, ...advertising(FIRST_QUANTITY) }));
}
