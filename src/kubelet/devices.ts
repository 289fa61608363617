// What a starting kubelet does about plugins' devices. It judges them container by container, before any other rule.

import type { Container } from "../model/container.ts";
import { isExtendedName } from "../model/names.ts";
import { namesOn } from "../model/node.ts";
import { isBare, isRequested, type Pod } from "../model/pod.ts";
import { type Cover, coverOf, lastStandInReport } from "../model/stand-in.ts";
import { shutsDownGracefully } from "./change.ts";
import type { Before, DeviceRace, Finding, Start } from "./refusal.ts";
import { rulesOf } from "./versions.ts";

/** A container in a crash loop is not taken to be steady until it has run this long. */
const STEADY_AFTER_MS = 120_000;

/** When a container that has restarted comes to count as steady. */
export const steadyAt = ({ state, restarts, startedAt }: Container): number | undefined =>
  state === "running" && restarts > 0 && startedAt !== undefined ? startedAt + STEADY_AFTER_MS : undefined;

/** Only a container that the kubelet finds running keeps its device without the plugin being asked. */
function whyAsksAfterRestart(
  pod: Pod,
  container: Container,
  { node, now, wasAtRisk }: Start,
): DeviceRace["why"] | undefined {
  if (container.state === "finished") return "finished";
  if (container.state === "waiting") return container.startedAt === undefined ? "waiting" : "crash-looping";
  if (container.restarts === 0) return undefined;
  if (!rulesOf(node.kubeletVersion).sparesRestartedContainers) return "restarted";
  const keepsStopping = container.restarts > 1 || wasAtRisk(pod);
  return keepsStopping && now < (steadyAt(container) ?? 0) ? "crash-looping" : undefined;
}

/**
 * An ordinary pod starts only once the kubelet has judged all the others, so a plugin in one is never back in time.
 * Nothing says which pod serves which name, so there must be a plugin pod for each vendor on the node.
 */
function isServedByAPod(name: string, { node, pods, writerOf, lacks }: Start): boolean {
  const plugins = pods.filter((pod) => pod.isDevicePlugin && !pod.static && pod.stage === "running");
  const served = namesOn(node).filter((each) => isExtendedName(each) && writerOf(each) !== "advertised");
  const vendors = new Set(served.map((each) => each.split("/")[0]));
  // With no checkpoint of the name, the kubelet would not ask at all.
  const isRegistered =
    writerOf(name) === "plugin" && (node.capacity.get(name) ?? 0) > 0 && !pods.some((pod) => lacks(pod, name));
  return isRegistered && plugins.length >= vendors.size;
}

/** The stand-in registers a name only for the devices that pods hold. */
function coverFor(name: string, { node, pods, event }: Start): Cover | undefined {
  const cover = event === "reboot" ? coverOf(node, name, pods) : undefined;
  if (!cover?.isCovered || isRequested(pods, name)) return cover;
  return { isCovered: false, why: "it answers only for a resource of which some pod holds a device" };
}

function whyAsks(pod: Pod, container: Container, name: string, start: Start): DeviceRace["why"] | undefined {
  const { node, event } = start;
  const writer = start.writerOf(name);
  if (writer === "advertised" || pod.draResources.includes(name)) return undefined;
  if (container.zeroRequests.includes(name)) {
    // A request of 0 passes for any name that the kubelet does not know.
    if (event === "reimage")
      return lastStandInReport(node)?.refuseAfterReimage.includes(name) ? "refused-after-reimage" : undefined;
    if (!node.capacity.has(name)) return undefined;
  }
  if (event === "reimage") return "reimage";
  if (coverFor(name, start)?.isCovered && pod.runsOnce === "none") {
    // A static pod is admitted at about the moment when the stand-in registers.
    if (pod.static) return "reboot";
    // A graceful shutdown is a finding of its own.
    return shutsDownGracefully(start.change) ? undefined : "stand-in";
  }
  if (event === "reboot") return isServedByAPod(name, start) ? "plugin-is-a-pod" : "reboot";
  // A name that no kubelet has reported, and that no policy calls a plugin's, is in no checkpoint.
  if (writer === "unknown" && !node.capacity.has(name)) return undefined;
  return whyAsksAfterRestart(pod, container, start);
}

/**
 * Whether the kubelet lists no device for one of the pod's containers, though it does for a container that started
 * later. That is how a pod looks that started before the name had a plugin. Only main containers are ever listed.
 */
export function isPassedOver(pod: Pod, name: string, pods: readonly Pod[]): boolean {
  const isListedAfter = (time: number) =>
    pods.some(({ containers }) =>
      containers.some(({ devices, startedAt = 0 }) => devices.includes(name) && startedAt > time),
    );
  return (
    !pod.draResources.includes(name) &&
    pod.containers.some(
      ({ role, state, resources, devices, startedAt = Infinity }) =>
        role === "main" &&
        state === "running" &&
        resources.includes(name) &&
        !devices.includes(name) &&
        isListedAfter(startedAt),
    )
  );
}

/**
 * The kubelet raises a plugin's value to the devices in its checkpoint, and no further. A pod that has none there is
 * either refused, or takes the share of a newer pod that does.
 */
function missingShares(pod: Pod, { event, lacks }: Start, { sure, maybe }: Before): Finding[] {
  if (event !== "restart") return [];
  return [...new Set(pod.containers.flatMap(({ resources }) => resources))].flatMap((name) => {
    const holder = [pod, ...sure, ...maybe].find((each) => lacks(each, name));
    return holder ? [{ certainty: "possible", cause: { kind: "no-device", name, holder } }] : [];
  });
}

export function deviceFindings(pod: Pod, start: Start, before: Before): Finding[] {
  const races = pod.containers.flatMap((container) =>
    [...container.resources, ...container.zeroRequests].flatMap((name): Finding[] => {
      const why = whyAsks(pod, container, name, start);
      if (!why) return [];
      const hasBarePods = start.pods.some(isBare);
      const certainty = why === "plugin-is-a-pod" ? "certain" : "possible";
      const cover = coverFor(name, start);
      // Of a pod that the stand-in cannot keep, however well it runs, there is nothing to add.
      const standIn = cover?.isCovered === (why === "stand-in") ? cover.why : undefined;
      const isZero = container.zeroRequests.includes(name);
      return [
        { certainty, cause: { kind: "device", name, container: container.name, why, isZero, standIn, hasBarePods } },
      ];
    }),
  );
  return [...missingShares(pod, start, before), ...races];
}
