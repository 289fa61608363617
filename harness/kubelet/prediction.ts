// Puts preflight's prediction before the real kubelet.

import { PODS } from "../api.ts";
import { DONGLE, values } from "../objects.ts";
import { restock } from "../operator.ts";
import { eventually } from "../wait.ts";
import { NODE_NAME as NODE } from "./isolation.ts";

/** The taint controller would evict pods before the kubelet could judge them. */
export const PREDICTION_MACHINE = { controllers: "*,-taint-eviction-controller", crd: false };

/** Returns once the API server would stamp a new pod with a later second than every pod so far. */
export function nextSecond() {
  const second = Math.floor(Date.now() / 1000);
  return eventually(() => Math.floor(Date.now() / 1000) > second, { everyMs: 10 });
}

/**
 * With the kubelet stopped, lowers what the node shows to `allocatable`, as reservations that are raised would. Gives
 * the settings under which the next kubelet comes to the same figures.
 */
export async function shrinkNode({ fleet }, { cpuMilli, memoryMi, storageMi, pods, dongles }) {
  const { capacity } = (await fleet.node(NODE)).status;
  const kibibytes = (name) => Number.parseInt(capacity[name], 10);
  if (dongles !== undefined) await fleet.someoneWrites(NODE, values({ [DONGLE]: dongles }));
  await fleet.someoneWrites(NODE, {
    allocatable: {
      cpu: `${cpuMilli}m`,
      memory: `${memoryMi}Mi`,
      "ephemeral-storage": `${storageMi}Mi`,
      pods: String(pods),
    },
  });
  const systemReserved = {
    cpu: `${capacity.cpu * 1000 - cpuMilli}m`,
    memory: `${kibibytes("memory") - (memoryMi + 1) * 1024}Ki`,
    "ephemeral-storage": `${kibibytes("ephemeral-storage") - storageMi * 1024}Ki`,
  };
  return { config: { systemReserved, maxPods: pods } };
}

/** Asks preflight, starts the stopped kubelet, and gives both accounts: pod name to finding, and to reason. */
export async function predictAndRestart(machine, settings) {
  const { cluster, api } = machine;
  const preflight = await restock(cluster.kubeconfig, ["preflight", NODE, "-o", "json"]);
  const predicted = new Map(JSON.parse(preflight.stdout).nodes[0].pods.map((pod) => [pod.name, pod]));
  const finished = new Set(
    (await api.list(PODS))
      .filter(({ status }) => ["Failed", "Succeeded"].includes(status.phase))
      .map(({ metadata }) => metadata.name),
  );

  await machine.startKubelet(settings);
  // The kubelet judges its pods in one pass, so a newer pod's fate shows that the pass is over.
  await machine.addPod("last", { nodeName: NODE, nodeSelector: { never: "true" } });
  await eventually(() => machine.denied().includes("last"), { timeoutMs: 60_000 });
  // Before 1.30.5 the kubelet also judges pods that have finished.
  const denials = machine.denied().filter((name) => !finished.has(name)).length;
  const failed = await eventually(
    async () => {
      const pods = (await api.list(PODS)).filter(
        ({ metadata, status }) => status.phase === "Failed" && !finished.has(metadata.name),
      );
      return pods.length >= denials && pods;
    },
    { timeoutMs: 90_000, everyMs: 250 },
  );
  const refused = new Map(
    failed
      .filter(({ metadata }) => metadata.name !== "last")
      .map(({ metadata, status }) => [metadata.name, status.reason]),
  );
  return { code: preflight.code, predicted, refused };
}
