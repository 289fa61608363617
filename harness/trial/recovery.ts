// The end of a history with recovery: the pods get owners, the policy asks for recovery, and what goes is noted.
import { setTimeout } from "node:timers/promises";
import { ignore, PODS } from "../api.ts";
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
/** restock evicts a pod only once it has watched it for 30 s, so any less would show nothing. */
const WATCH_MS = 35_000;

async function giveOwners({ stage: { api, fleet }, history, plugin, node }, last) {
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
  return pods;
}

const isListed = ({ status }) => status.containerStatuses?.some((each) => each.allocatedResourcesStatus?.length > 0);

/** What a controller that was built before the field existed does when it updates a pod. The kubelet puts it back. */
function dropListing(api, { metadata: { name, resourceVersion }, status }) {
  const containerStatuses = status.containerStatuses.map(({ allocatedResourcesStatus: _, ...others }) => others);
  return api
    .patch(`${PODS}/${name}/status`, { metadata: { resourceVersion }, status: { containerStatuses } })
    .catch(ignore(409))
    .catch(ignore(404));
}

/** Gives the last start as it was seen, with each pod's owner and whether restock removed it. */
export async function playRecovery(scene, last) {
  const { stage, history, product, workload } = scene;
  const pods = await giveOwners(scene, last);
  const present = async () =>
    (await stage.api.list(`${PODS}?fieldSelector=spec.nodeName=${NODE}`)).filter(
      ({ metadata }) => !metadata.deletionTimestamp,
    );
  const before = (await present()).map(({ metadata }) => metadata.name);
  const isHidden = history.dropsStatus || last.deletedCheckpoint;
  const couldEvict = pods.some(
    (pod) => pod.owner === "ReplicaSet" && !pod.death && pod.asksForDevice && (isHidden || pod.runsWithoutDevice),
  );
  const watchMs = last.listsDevices && couldEvict ? WATCH_MS : 0;
  await product.edit({ recovery: { deleteRefusedPods: true, evictPodsWithoutDevice: true } });
  await stage.fleet.statusOf(POOL);

  // One pod keeps its listing, so that the kubelet does not look like one that has stopped listing devices.
  let spared = null;
  for (const began = performance.now(); ; await setTimeout(500)) {
    const isWatching = performance.now() - began < watchMs;
    const accused = !isWatching && watchMs > 0 ? (await product.accused()).pods : undefined;
    if (!isWatching) await product.settle();
    const states = workload.look();
    const after = await present();
    for (const pod of pods) {
      const object = after.find(({ metadata }) => metadata.name === pod.name);
      pod.wasRemoved = !pod.isStatic && before.includes(pod.name) && !object;
      if (!object || pod.death) continue;
      // A container that starts again gets its device, so a pod is judged by how it was last seen.
      const { lacksDevice, runsWithoutDevice } = states.find(({ name }) => name === pod.name);
      if (pod.lacksDevice && !lacksDevice) pod.accusation = undefined;
      Object.assign(pod, { lacksDevice, runsWithoutDevice });
      if (accused?.has(pod.name)) pod.accusation = accused.get(pod.name);
      if (!history.dropsStatus || !isListed(object)) continue;
      spared ??= pod.name;
      if (pod.name !== spared && (await dropListing(stage.api, object))) pod.lostListing = true;
    }
    const seen = { ...last, pods };
    if (!isWatching && (leftBehind([seen]).length === 0 || performance.now() - began > watchMs + PATIENCE_MS))
      return seen;
  }
}
