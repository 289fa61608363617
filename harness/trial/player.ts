// Plays a history on the real kubelet, and gives what was seen at each of its starts. It judges nothing.
// Each step waits until every pod is dead or does what it will go on doing. `preflight` is asked just before the kubelet
// stops, or after the changes that are made while it is stopped, and `status` once restock is back. Dead pods are
// deleted before the next start.
import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { PLUGIN_FOLDER } from "../kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { nextSecond, shrinkNode } from "../kubelet/prediction.ts";
import { kubeletFlagsFor, lane } from "../lanes.ts";
import { DONGLE, GPU, readyCondition, values } from "../objects.ts";
import { eventually } from "../wait.ts";
import { POOL } from "./history.ts";
import { nameInCluster } from "./manifests.ts";
import { unnamed } from "./oracle.ts";
import { startPlugin } from "./plugin.ts";
import { TAINT_KEY } from "./pods.ts";
import { playRecovery } from "./recovery.ts";
import { HAS_GUARD } from "./stage.ts";
import { SIX_MINUTES_LATE } from "./stand-in.ts";
import { PATIENCE, STATIC_PODS, startWorkload } from "./workload.ts";

const LISTING = "ResourceHealthStatus";
const CHECKPOINT = join(PLUGIN_FOLDER, "kubelet_internal_checkpoint");

/** A kubelet heeds these only when it makes the Node. */
function registration({ labels, taint }) {
  const pairs = Object.entries(labels).filter(([, value]) => value !== null);
  return [
    `--node-labels=${pairs.map((pair) => pair.join("=")).join()}`,
    ...(taint ? [`--register-with-taints=${taint.key}=${taint.value}:${taint.effect}`] : []),
  ];
}

/** Whether the labels and NoExecute taints are the history's own, so that nobody else can be blamed for them. */
function isAsEdited({ metadata, spec }, { labels, taint }) {
  const evicting = (taints) => taints.filter((each) => each?.effect === "NoExecute").map(({ key }) => key);
  return (
    Object.entries(labels).every(([key, value]) => (metadata.labels[key] ?? null) === value) &&
    isDeepStrictEqual(evicting(spec.taints ?? []), evicting([taint]))
  );
}

/** Whether the running kubelet was handed its pods before it had made its Node. */
function admittedBeforeRegistering({ kubeletLog }) {
  const [first] = /"Successfully registered node"|"SyncLoop ADD" source="api"/.exec(readFileSync(kubeletLog, "utf8"));
  return first.includes("SyncLoop");
}

async function pluginReported({ stage, plugin }) {
  await eventually(plugin.isRegistered, { ...PATIENCE, everyMs: 20 });
  await stage.standIn()?.logged("reported", PATIENCE);
  await stage.fleet.valueBecomes(NODE, GPU, plugin.value(), PATIENCE);
}

/** Until the kubelet has reported that, the node may show the stand-in's devices. */
async function standInLeft({ stage }) {
  await stage.standIn().logged("reported", PATIENCE);
  await eventually(async () => (await stage.fleet.node(NODE)).status.allocatable[GPU] === "0", PATIENCE);
}

async function setUp(scene) {
  const { stage, history, product, workload, node } = scene;
  await stage.reset({ flags: [...node.flags, ...registration(node)], config: node.config });
  if (history.standIn) {
    // restock knows of the stand-in only from a boot in which it has run.
    await stage.powerOff({ wipe: true });
    await stage.boot(history, node);
  }
  scene.plugin = await startPlugin(stage, history);
  const quantity = history.handPatched ?? history.policy.advertise[0].quantity;
  if (history.handPatched) await stage.fleet.someoneWrites(NODE, values({ [DONGLE]: quantity }));
  await product.install(history.policy);
  await product.start();
  await stage.fleet.valueBecomes(NODE, DONGLE, `${quantity}/${quantity}`, PATIENCE);
  await pluginReported(scene);
  // Pods are admitted by age, to the second, so this gives both pods whose order is known and pods whose order is not.
  for (const [index, pod] of history.pods.entries()) {
    if (index % 4 === 0 && index > 0) await nextSecond();
    await workload.add(pod);
  }
}

async function edit(scene, { labels, taint, policy, loseDeviceOf }, pods) {
  const { stage, history, product, plugin, node } = scene;
  if (labels) await stage.fleet.label(NODE, Object.assign(node.labels, labels));
  if (taint) {
    node.taint = taint;
    await stage.fleet.editTaints(NODE, (taints) => [...taints.filter(({ key }) => key !== TAINT_KEY), taint]);
  }
  if (policy) await product.edit(policy);
  if (loseDeviceOf) {
    const holder = nameInCluster(history.pods.find(({ name }) => name === loseDeviceOf));
    plugin.lose(pods.find(({ name }) => name === holder)?.devices[0] ?? "device-0");
  }
  if (plugin.isRegistered()) await pluginReported(scene);
  await product.settle();
  // A node that has also left the policy would be released whole.
  if (policy?.advertise === null && node.labels.pool === POOL) await product.release();
}

/** Asks preflight and stops the kubelet. An answer counts only if the pods were the same before and after it. */
async function askAndStop({ stage, product, workload, node }, { event, whileStopped }) {
  const ask = async (look) => {
    const before = await look();
    const answer = await product.preflight(event);
    return isDeepStrictEqual(before, workload.look()) && { before, ...answer };
  };
  if (!whileStopped) {
    const asked = await eventually(() => ask(workload.steady), PATIENCE);
    await stage.stopKubelet();
    return asked;
  }
  await workload.steady();
  await stage.stopKubelet();
  if (whileStopped.room) Object.assign(node.config, (await shrinkNode(stage, whileStopped.room)).config);
  for (const pod of whileStopped.pods) await workload.add(pod);
  await product.settle();
  return eventually(() => ask(workload.look), PATIENCE);
}

async function goDown({ stage, history, product, workload, plugin, node }, start) {
  if (start.plugin === "at-once") plugin.release();
  else plugin.holdBack();
  if (start.event !== "restart") {
    await stage.powerOff({ wipe: start.event === "reimage" });
    // One that refuses pods holds a static pod that was admitted just before it registered.
    const mayHoldPods = history.standIn && (start.event === "reboot" || history.standIn.refusesAfterReimage);
    await workload.poweredOff({ mayHoldPods });
  }
  if (start.newDisk) await stage.runtime.removePods();
  if (start.event === "reimage") node.checkpointIsLost = true;
  if (start.event === "reimage" && start.pressure) await stage.setDiskPressure(false);
  if (start.deletesCheckpoint) rmSync(CHECKPOINT);
  if (start.goesUnknown) {
    // The node controller's write, without its wait.
    await stage.fleet.someoneWrites(NODE, { conditions: [readyCondition("Unknown")] });
    await product.settle();
  }
  if (start.recreated) await stage.fleet.deleteNode(NODE);
}

async function comeUp(scene, start) {
  const { stage, history, product, workload, plugin, node } = scene;
  const settings = { flags: [...node.flags, ...(start.recreated ? registration(node) : [])], config: node.config };
  const before = workload.look();
  await (start.event === "restart" ? stage.startKubelet(settings) : stage.boot(history, settings));
  await workload.admitted();
  if (start.startsTwice) {
    await workload.steady();
    await stage.startKubeletAgain(settings);
    await workload.admitted();
  }
  if (start.plugin === "after-admission") plugin.release();
  // Otherwise the time that restock takes to start would decide whether such a container comes before the plugin.
  if (start.deletesCheckpoint && start.plugin === "after-pods") await workload.crashedAgain(before);
  const pods = await workload.steady();
  if (start.event === "reboot" && start.plugin === "never" && pods.some(({ isHeld, death }) => isHeld && !death))
    await standInLeft(scene);
  if (start.restock === "late") {
    await product.start();
    await product.settle();
  }
  if (start.plugin === SIX_MINUTES_LATE) await setTimeout(6 * 60_000);
  if (start.plugin !== "never") {
    plugin.release();
    await pluginReported(scene);
  }
  if (start.latecomer) await workload.add(start.latecomer);
  await product.start();
  await product.settle();
}

/** Looks until restock has named all that it should, or has had its time. `seen` are the starts before this one. */
async function observe({ product, workload }, seen, describe) {
  for (const began = performance.now(); ; await setTimeout(1000)) {
    const after = await workload.steady();
    const accused = await product.accused();
    const start = describe(after, accused);
    const isOwed = unnamed([...seen, start]).some(({ excuse, at }) => at === seen.length && !excuse);
    if (!isOwed || performance.now() - began > accused.patienceMs) return start;
  }
}

async function playStart(scene, start, seen) {
  const { stage, history, product, workload, plugin, node } = scene;
  const pods = await workload.steady({ pluginIsBack: plugin.isRegistered() });
  await workload.removeDead();
  if (start.restock === "down") {
    await product.settle();
    await product.stop();
  }
  if (start.mistake) await product.settle();
  const undo = await product.err(start.mistake, history.policy, node.labels.pool ?? null);
  if (start.pressure) await stage.setDiskPressure(true);
  await edit(scene, start.edits, pods);
  if (start.pressure) await stage.diskPressureBecomes("True");
  const { before, findings, passed } = await askAndStop(scene, start);
  if (start.restock === "late") await product.stop();
  await goDown(scene, start);
  await comeUp(scene, start);

  const isSelected = node.labels.pool === POOL;
  const wasOnRecord = seen.every(({ selected }) => selected);
  // While a release is pending the record stands in for the policy, but a new Node has none.
  const selected = start.recreated
    ? isSelected && [undefined, "blink"].includes(start.mistake)
    : isSelected || wasOnRecord;
  const byPattern = history.policy.devicePlugins[0].name !== GPU;
  const object = await stage.fleet.node(NODE);
  const facts = {
    passed,
    mistake: start.mistake,
    declared: history.policy.advertise[0]?.quantity,
    advertised: Number(object.status.allocatable[DONGLE] ?? 0),
    offered: Number(object.status.allocatable[GPU] ?? 0),
    pressure: start.pressure,
    deletedCheckpoint: start.deletesCheckpoint,
    listsDevices: lane.isOn(LISTING) || node.flags.length > 0,
    event: start.event,
    recreated: start.recreated,
    plugin: start.plugin,
    startedTwice: start.startsTwice,
    hasOtherPlugin: history.otherPlugin !== undefined,
    lostOtherPlugin: await stage.hasLostOtherPlugin(),
    standIn: start.event === "restart" ? undefined : history.standIn,
    minor: lane.minor,
    dropsName: start.edits.policy?.advertise === null,
    checkpointWasLost: node.checkpointIsLost,
    selected,
    byPattern,
    newNodeIsGuarded: start.recreated && HAS_GUARD && history.guard && selected && !byPattern && node.isConfirmed,
    registeredLate: start.recreated && admittedBeforeRegistering(stage),
    nodeWasAsEdited: isAsEdited(object, node),
  };
  if (start.plugin !== "never") node.checkpointIsLost = false;
  // A policy that loses the name has to see the plugin report it again.
  if (start.plugin === "never" && ["deleted", "dropped"].includes(start.mistake)) node.isConfirmed = false;
  const allHadDevices = before.every(({ lacksDevice }) => !lacksDevice);
  const observed = await observe(scene, seen, (after, accused) => ({
    ...facts,
    pods: after.map(
      ({
        name,
        isDaemon,
        runsOnce,
        death,
        asksForDevice,
        lacksDevice,
        runsWithoutDevice,
        isHeld,
        startedWithoutDevice,
      }) => ({
        name,
        isDaemon,
        runsOnce,
        asksForDevice,
        isStatic: history.pods.some((pod) => pod.rank === "static" && nameInCluster(pod) === name),
        wasPlain: allHadDevices && before.find((pod) => pod.name === name)?.isPlain,
        wasOver: before.find((pod) => pod.name === name)?.isOver,
        heldDevices: before.some((pod) => pod.name === name && pod.holdsDevices && !pod.death),
        finding: findings.get(name),
        death,
        startedWithoutDevice,
        ...(!death && {
          lacksDevice,
          runsWithoutDevice,
          accusation: accused.pods.get(name),
          isHeld,
          isSaidToBeHeld: accused.held.has(name),
        }),
      }),
    ),
  }));
  await undo();
  return observed;
}

export async function play(stage, history, product) {
  await stage.clear(history);
  const node = {
    labels: { ...history.labels },
    flags: history.listsDevices ? kubeletFlagsFor(LISTING) : [],
    config: { staticPodPath: STATIC_PODS },
    checkpointIsLost: false,
    isConfirmed: true,
  };
  const workload = await startWorkload(stage, () => !scene.plugin.isRegistered());
  const scene = { stage, history, product, node, workload, plugin: undefined };
  try {
    await setUp(scene);
    const seen = [];
    for (const start of history.starts) seen.push(await playStart(scene, start, seen));
    return history.recovery ? seen.with(-1, await playRecovery(scene, seen.at(-1))) : seen;
  } finally {
    workload.stop();
    await product.stop();
    await scene.plugin?.stop();
  }
}
