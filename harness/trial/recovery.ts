// The end of a history with recovery: the pods get owners, the policy asks for recovery, and what goes is noted.
import { setTimeout } from "node:timers/promises";
import { PODS } from "../api.ts";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { GPU, ownedBy } from "../objects.ts";
import { seeded } from "../random.ts";
import { eventually } from "../wait.ts";
import { POOL } from "./history.ts";
import { leftBehind } from "./oracle.ts";
import { demand } from "./pods.ts";
import { PATIENCE } from "./workload.ts";

const OWNERS = { ReplicaSet: "apps/v1", Job: "batch/v1" };
/** restock removes ten pods at once, and then one a second. */
const PATIENCE_MS = 30_000;

/** Gives the last start as it was seen, with each pod's owner and whether restock removed it. */
export async function playRecovery({ stage, history, product, plugin, node }, last) {
  const { api, fleet } = stage;
  const { pick } = seeded(`${history.seed}/owners`);
  const described = [...history.pods, ...history.starts.flatMap(({ whileStopped }) => whileStopped?.pods ?? [])];
  const pods = [];
  for (const pod of last.pods) {
    const description = described.find(({ name, rank }) => name === pod.name && rank !== "static");
    const owner = description && pick(["ReplicaSet", "ReplicaSet", "ReplicaSet", "Job", undefined]);
    if (owner) await api.patch(`${PODS}/${pod.name}`, { metadata: ownedBy(owner, pod.name, OWNERS[owner]) });
    if (owner && pod.death && !pod.wasOver)
      await eventually(async () => (await fleet.pod(pod.name)).status.phase === "Failed", PATIENCE);
    const hasRoom = description && plugin.isRegistered() && demand([description], GPU) <= plugin.healthy();
    pods.push({ ...pod, owner, hasDevicesAgain: hasRoom && node.labels.pool === POOL });
  }

  const present = async () =>
    (await api.list(`${PODS}?fieldSelector=spec.nodeName=${NODE}`))
      .filter(({ metadata }) => !metadata.deletionTimestamp)
      .map(({ metadata }) => metadata.name);
  const before = await present();
  await product.edit({ recovery: { deleteRefusedPods: true, evictPodsWithoutDevice: true } });
  await fleet.statusOf(POOL);
  for (const began = performance.now(); ; await setTimeout(500)) {
    await product.settle();
    const after = await present();
    const wasRemoved = ({ name, isStatic }) => !isStatic && before.includes(name) && !after.includes(name);
    const seen = { ...last, pods: pods.map((pod) => ({ ...pod, wasRemoved: wasRemoved(pod) })) };
    if (leftBehind([seen]).length === 0 || performance.now() - began > PATIENCE_MS) return seen;
  }
}
