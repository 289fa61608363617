// Which pods run without their device. The controller and the commands all ask here.
//
// There are two signs. The container started while it could have missed its device; and the kubelet, which lists this
// name for other containers, has listed none for it through 30 s of watching. Either makes it `possible`, and only both
// make it `certain`: a lost checkpoint, or another writer of the pod's status, hides a device that is there.

import { compareText, groupBy, sortedSet } from "../../model/collections.ts";
import type { Container } from "../../model/container.ts";
import { type Pod, podId } from "../../model/pod.ts";
import { hasLostDevice, standInReportOf } from "../../model/stand-in.ts";
import { startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import { isExact } from "../claims/ownership.ts";
import type { ListedNames } from "../record/record.ts";
import type { DevicesPart, Exposure, Suspect } from "../record/schema.ts";
import { admitsAtZero, isGuarded } from "../values/evidence.ts";
import { exposuresOf } from "./exposure.ts";

/** Three of the kubelet's status periods: by then a refused pod shows as Failed, and a container's device is listed. */
const SETTLE_MS = 30_000;

/** For the node's clock against the API server's, and for the moment between a container's creation and its start. */
const SLACK_MS = 2000;

export interface MissingDevice {
  readonly pod: Pod;
  readonly container: string;
  readonly resource: string;
  readonly certainty: "certain" | "possible";
  /** It started when it could have gone without, whatever the kubelet lists. */
  readonly startedTooEarly: boolean;
  /** It lived through a reboot under the stand-in, and the plugin came back without its device. */
  readonly isDeviceGone: boolean;
  /** Whether the plugin has yet to report since the boot. */
  readonly awaitingPlugin: boolean;
  /** Before this, the pod may yet turn out to have been refused. */
  readonly settlesAt: number;
  /** The pod's status may be out of date, so it is a risk but is not to be named yet. */
  readonly isUnsettled: boolean;
}

/** Whether the kubelet may have admitted the pod on a stale value. It admits a static pod before it has read any. */
export function wasExposed(pod: Pod, { name, seenAt }: Exposure): boolean {
  if (!pod.requests.has(name)) return false;
  return pod.static || (pod.createdAt <= seenAt && (pod.admittedAt ?? 0) <= seenAt + SLACK_MS);
}

/**
 * A pod gets past a 0 with its device if the plugin is back at once. But it also gets past without, if the kubelet
 * admits it before a slow API server has shown it the 0. So trust a 0 only if the plugin reports within 30 s.
 */
const isZeroTrusted = ({ wasZero, seenAt, pluginAt }: Exposure, now: number): boolean =>
  wasZero === true && (pluginAt ?? now) < seenAt + SETTLE_MS;

function startedTooEarly(pod: Pod, startedAt: number, exposure: Exposure, now: number): boolean {
  const { seenAt, pluginAt = Infinity } = exposure;
  const wasProtected = isZeroTrusted(exposure, now) && !pod.static && startedAt > seenAt - SLACK_MS;
  return wasExposed(pod, exposure) && !wasProtected && startedAt <= pluginAt + SLACK_MS;
}

function isWatched(context: Context, name: string): boolean {
  const matches = context.ownership.plugins.get(name);
  return matches !== undefined && (isExact(matches) || isGuarded(context, context.node, name, matches));
}

/** The plugins' names for which this kubelet lists each main container's devices. It lists no other container's. */
export function healthReported(context: Context): DevicesPart["healthReported"] {
  const { node, pods, now, record } = context;
  const { kubeletVersion } = node;
  const stored = record.healthReported;
  // For a while after a change of version, what pods show may be the old kubelet's work.
  if (stored && stored.kubeletVersion !== kubeletVersion) return { kubeletVersion, names: [], upgradedAt: now };
  if (!pods.items || now < (stored?.upgradedAt ?? -Infinity) + SETTLE_MS) return stored;
  const shown = pods.items.flatMap(({ containers }) => containers.flatMap(({ devices }) => devices));
  const names = sortedSet([...(stored?.names ?? []), ...shown]).filter((name) => isWatched(context, name));
  return names.length > 0 ? { kubeletVersion, names } : undefined;
}

export const warningKeyOf = ({ pod, certainty }: Pick<MissingDevice, "pod" | "certainty">): string =>
  `${pod.uid}/${certainty}`;

interface Search {
  readonly missing: MissingDevice[];
  /** What to record of the containers that are being watched, and of those that have been cleared. */
  readonly suspects: Suspect[];
  /** The times at which a container will have been watched for long enough to say more. */
  readonly wakes: number[];
}

export function missingDevices(context: Context, listed?: ListedNames): Search {
  const { pods, now, record, ownership } = context;
  const found: Search = { missing: [], suspects: [], wakes: [] };
  if (!pods.items || ownership.plugins.size === 0) return found;
  const report = standInReportOf(context.node);
  const exposures = exposuresOf(context, listed).map((each) =>
    admitsAtZero(context) ? { ...each, wasZero: undefined } : each,
  );
  const withHealth = healthReported(context)?.names ?? [];

  const judge = (pod: Pod, container: Container, resource: string) => {
    const { role, state, startedAt, restarts, devices } = container;
    if (startedAt === undefined || state === "finished") return;
    if (!isWatched(context, resource) || pod.draResources.includes(resource)) return;
    // For a name that the stand-in registered, the kubelet starts no container before the plugin is back.
    const exposure = report?.registered.includes(resource)
      ? undefined
      : exposures.find((each) => each.name === resource);
    const isDeviceGone = report !== undefined && hasLostDevice(report, pod, resource);
    if (exposure && startedAt < exposure.from) return;
    if (exposure?.wasZero && exposure.pluginAt === undefined) found.wakes.push(exposure.seenAt + SETTLE_MS);

    const name = `${pod.uid}/${container.name}/${resource}`;
    const stored = record.suspects.find((each) => each.name === name);
    const isListed = devices.includes(resource);
    // Whatever a 0 says for now: that can change, and by then the entry may be gone.
    const mayBeEarly =
      exposure !== undefined && startedTooEarly(pod, startedAt, { ...exposure, wasZero: undefined }, now);
    const clearedRun = stored?.clearedRun === startedAt || (isListed && mayBeEarly) ? startedAt : undefined;
    const isEarly = exposure !== undefined && !clearedRun && startedTooEarly(pod, startedAt, exposure, now);

    const isUnlisted = !isListed && role === "main" && withHealth.includes(resource);
    // Every container is unlisted as it starts, and ordinary pods must cost no writes. Nor must each turn of a crash loop.
    const isDue = state === "running" && (isEarly || now >= startedAt + SETTLE_MS);
    const isOverdue = isUnlisted && (isDue || stored?.unlistedSince !== undefined);
    const unlistedSince = isOverdue ? startedOrNow(stored?.unlistedSince, now) : undefined;
    if (clearedRun || isOverdue) found.suspects.push({ name, clearedRun, unlistedSince });
    if (isUnlisted) found.wakes.push(startedAt + SETTLE_MS, (unlistedSince ?? startedAt) + SETTLE_MS);
    if (!isEarly && !isOverdue && !isDeviceGone) return;

    const staysUnlisted = unlistedSince !== undefined && now >= unlistedSince + SETTLE_MS;
    const hasSecondSign = staysUnlisted && state === "running" && now >= startedAt + SETTLE_MS;
    const seenAt = exposure?.seenAt ?? -Infinity;
    const settlesAt = seenAt + SETTLE_MS;
    const mayPredateBoot = now < settlesAt && restarts === 0 && startedAt < seenAt;
    found.wakes.push(settlesAt);
    found.missing.push({
      pod,
      container: container.name,
      resource,
      certainty: isEarly && hasSecondSign ? "certain" : "possible",
      startedTooEarly: isEarly,
      isDeviceGone,
      awaitingPlugin: exposure !== undefined && exposure.pluginAt === undefined,
      settlesAt,
      isUnsettled: isEarly ? mayPredateBoot : !staysUnlisted && !isDeviceGone,
    });
  };
  for (const pod of pods.items.filter((each) => each.stage !== "finished" && !each.terminating))
    for (const container of pod.containers) for (const resource of container.resources) judge(pod, container, resource);
  return found;
}

/** One entry for each pod that is to be named, with the surest evidence against it. */
export function namedPods(missing: readonly MissingDevice[]): MissingDevice[] {
  const byPod = groupBy(
    missing.filter(({ isUnsettled }) => !isUnsettled),
    ({ pod }) => pod,
  );
  return [...byPod.values()]
    .flatMap((found) => found.find(({ certainty }) => certainty === "certain") ?? found.slice(0, 1))
    .sort((a, b) => compareText(podId(a.pod), podId(b.pod)));
}

function describeSign({ resource, startedTooEarly, awaitingPlugin }: MissingDevice): string {
  if (!startedTooEarly)
    return "the kubelet lists no device for it, though that also happens when the kubelet has lost its device checkpoint";
  return awaitingPlugin
    ? `it started while the node showed an outdated count, and the plugin for ${resource} has not reported since`
    : "it may have started before the plugin had registered";
}

export function describeMissingDevice(found: MissingDevice): string {
  const { container, resource, certainty, isDeviceGone } = found;
  if (isDeviceGone)
    return `the container ${container} may be running without its ${resource}: after the reboot, the plugin no longer lists the device that it was given. Recreate the pod, because restarting the container gives it the same device`;
  const finding =
    certainty === "certain"
      ? `the container ${container} runs without its ${resource}: it started before the plugin had registered, and the kubelet lists no device for it`
      : `the container ${container} may be running without its ${resource}: ${describeSign(found)}`;
  return `${finding}. Once the plugin is back, restart the container or recreate the pod. Until then, a kubelet restart may kill the pod`;
}
