// Judges what was seen at a play's starts. It has no model of the kubelet, and nothing of restock's but its answers.
import { DONGLE, GPU } from "../objects.ts";
import { excuseFor } from "./excuses.ts";

/** Gives the pods that break a rule, each with its excuse if it has one. `at` is the index of the start. */
const rule = (check, isBroken) => (starts) =>
  starts.flatMap((start, at) =>
    start.pods
      .filter((pod) => isBroken(pod, start))
      .map((pod) => ({ check, at, pod, excuse: excuseFor(check, pod, starts.slice(0, at + 1)) })),
  );

const unnamedWithoutDevice = rule("unnamed-without-device", (pod) => pod.runsWithoutDevice && !pod.accusation);
const unnamedHeld = rule("unnamed-held", (pod, { event }) => event === "reboot" && pod.isHeld && !pod.isSaidToBeHeld);

/** The pods that `status` has yet to name. */
export const unnamed = (starts) => [...unnamedWithoutDevice(starts), ...unnamedHeld(starts)];

/** The kubelet judges a static pod again even after it has succeeded, but nothing is lost if it is refused then. */
const wasLost = ({ death, wasOver }) => death && !wasOver;

const lacked = (name, { reason, message }) =>
  reason === `OutOf${name}` || (/Allocate failed|preemption/.test(message) && message.includes(name));

/** A critical pod's refusal lists all that it lacked. */
const lackedOnlyDevices = (death) => lacked(GPU, death) && death.message.split("res: ").length <= 2;

const needsReplacing = (pod) =>
  pod.death
    ? wasLost(pod) && lackedOnlyDevices(pod.death)
    : pod.runsWithoutDevice && pod.accusation?.certainty === "certain";

export const leftBehind = rule(
  "left-behind",
  (pod) => pod.owner === "ReplicaSet" && needsReplacing(pod) && pod.hasDevicesAgain && !pod.wasRemoved,
);

const mayBeRemoved = ({ owner, death, lacksDevice }) =>
  owner === "ReplicaSet" && (death ? lacked(GPU, death) || lacked(DONGLE, death) : lacksDevice);

/** Whether the stand-in is to see the pod through this start. */
export const isCovered = ({ heldDevices, wasOver, runsOnce, isStatic }, { event, standIn }) =>
  event === "reboot" && standIn !== undefined && heldDevices && !wasOver && !runsOnce && !isStatic;

/** What a node that is still on record has lost while a mistake stands. */
function costsOfMistake({ mistake, selected, declared, advertised, offered, event, plugin }) {
  if (!mistake || !selected) return [];
  const isStale = event !== "restart" && plugin === "never" && offered > 0;
  return [
    ...(advertised < declared ? [`the node has ${advertised} of its ${declared} ${DONGLE}`] : []),
    ...(isStale ? [`the node still offers ${offered} ${GPU} with no plugin`] : []),
  ];
}

const RULES = [
  (starts) =>
    starts.flatMap((start, at) => costsOfMistake(start).map((cost) => ({ check: "mistake-had-a-cost", at, cost }))),
  (starts) =>
    starts.flatMap(({ lostOtherPlugin }, at) =>
      lostOtherPlugin ? { check: "plugin-cut-off", at, cost: "the other plugin's devices are not allocatable" } : [],
    ),
  leftBehind,
  rule("removed-wrongly", (pod) => pod.wasRemoved && !mayBeRemoved(pod)),
  rule("died-unnamed", (pod) => wasLost(pod) && !pod.finding),
  // No drain moves a DaemonSet's pod, so at a boot it does not fail the node.
  rule(
    "passed-but-died",
    (pod, { passed, event }) => passed && wasLost(pod) && pod.finding && !(pod.isDaemon && event !== "restart"),
  ),
  rule("certain-but-lived", ({ death, finding }) => !death && finding?.certainty === "certain"),
  unnamed,
  // A new Node is guarded if the guard is on, and a policy that selects it has seen the plugin's exact name reported.
  // The kubelet admits a static pod before it has read its Node.
  rule(
    "past-the-guard",
    ({ runsWithoutDevice, isStatic }, { event, newNodeIsGuarded }) =>
      newNodeIsGuarded && event !== "restart" && runsWithoutDevice && !isStatic,
  ),
  rule("covered-but-died", (pod, start) => isCovered(pod, start) && pod.death && lacked(GPU, pod.death)),
  rule(
    "covered-without-device",
    (pod, start) => isCovered(pod, start) && (pod.startedWithoutDevice || pod.lacksDevice),
  ),
  rule(
    "past-the-stand-in",
    ({ startedWithoutDevice, isStatic }, { event, standIn }) =>
      event === "reimage" && standIn?.refusesAfterReimage && startedWithoutDevice && !isStatic,
  ),
  rule("said-held-wrongly", ({ isSaidToBeHeld }, { plugin }) => isSaidToBeHeld && plugin !== "never"),
  rule("accused-with-device", ({ accusation, lacksDevice }) => accusation?.certainty === "certain" && !lacksDevice),
];

/** All but the comparison with a play without restock. */
export const breaches = (starts) => RULES.flatMap((each) => each(starts));

/** Running without a device is no better than being refused. */
const didWell = (pod) => !wasLost(pod) && !pod.lacksDevice;

/** Whether nothing that can be written to a Node would have helped the pod, so that a replay could show only chance. */
function wasBeyondHelp(
  { death, asksForDevice, runsOnce },
  { event, plugin, pressure, checkpointWasLost, nodeWasAsEdited, standIn },
) {
  if (death?.reason === "Evicted") return pressure;
  if (death?.reason === "Failed") return runsOnce && event !== "restart";
  if (asksForDevice && checkpointWasLost && plugin === "never") return true;
  // The history itself kept the plugin away until the pod's containers had started.
  if (!death && checkpointWasLost && plugin === "after-pods") return true;
  if (["NodeAffinity", "TaintToleration"].includes(death?.reason)) return nodeWasAsEdited;
  // Here it is the stand-in that has the device manager refuse pods.
  if (standIn?.refusesAfterReimage && checkpointWasLost) return false;
  // The device manager asks the plugin, and never reads the Node.
  return death?.reason === "UnexpectedAdmissionError" && death.message.includes("Allocate failed");
}

/** The pods that might do better without restock. */
export const suspects = rule("better-without-restock", (pod, start) => !didWell(pod) && !wasBeyondHelp(pod, start));

const fateIn = (starts, { at, pod }) => starts[at].pods.find(({ name }) => name === pod.name);

const REPEATS = 3;

/**
 * The suspects with no excuse that do badly with restock and well without it, three times out of three. Each function
 * plays the history again, up to the number of starts that it is given. Without restock there is no policy, guard or
 * stand-in, and the advertised value is patched in once. The kubelet admits pods of one second in any order, and starts
 * containers in a race with the plugin's. Where that decides, chance looks like a difference up to once in 64: play
 * such a seed again.
 */
export async function betterWithoutRestock(starts, { playWith, playWithout }) {
  let left = suspects(starts).filter(({ excuse }) => !excuse);
  const length = () => Math.max(...left.map(({ at }) => at)) + 1;
  for (let time = 1; time <= REPEATS && left.length > 0; time++) {
    if (time > 1) {
      const again = suspects(await playWith(length())).filter(({ excuse }) => !excuse);
      left = left.filter(({ at, pod }) => again.some((other) => other.at === at && other.pod.name === pod.name));
      if (left.length === 0) break;
    }
    const without = await playWithout(length());
    left = left.filter((suspect) => {
      const pod = fateIn(without, suspect);
      return pod !== undefined && didWell(pod);
    });
  }
  return left;
}
