// Which pods run without their device, in three steps.
//
// There are two signs. The container started while it could have missed its device; and the kubelet, which lists this
// name for other containers, has listed none for it through 30 s of watching. Either makes it `possible`, and only both
// make it `certain`: a lost checkpoint, or another writer of the pod's status, hides a device that is there.
// A pod is also `possible` if the stand-in reports that the plugin came back without its device. That needs no policy.

import { compareText, groupBy, own, sortedSet } from "../../model/collections.ts";
import type { Container } from "../../model/container.ts";
import { isYoung } from "../../model/node.ts";
import { inUse, type Pod, podId } from "../../model/pod.ts";
import { hasLostDevice, mayHaveStandInCapacity, standInReportOf } from "../../model/stand-in.ts";
import { parseTime, startedOrNow } from "../../model/time.ts";
import { isNewBoot, isReboot } from "../claims/boot.ts";
import type { Context } from "../claims/context.ts";
import { bootsSeenFor, isExact, type Match, policiesOf } from "../claims/ownership.ts";
import type { Effects, PlannedEvent, PolicyProblem, Reason } from "../effects.ts";
import { STRIPPED } from "../record/record.ts";
import type { DevicesPart, Exposure, Suspect } from "../record/schema.ts";
import { isExactly, valueOn } from "../values/change.ts";
import { admitsAtZero, isGuarded } from "../values/evidence.ts";
import type { Values } from "../values/values.ts";

// 1. When a container could have started without its device. After a reimage, or on a new Node, the kubelet does not
// know that a name is a plugin's until that plugin registers, and starts whatever the Node's value lets it admit.

/** A Node goes on showing the old boot until a slow API server has stored the kubelet's report, and pods start meanwhile. */
const REPORT_LAG_MS = 30_000;

/** restock's conditions were written, with a precondition, on a Node that still showed the old boot. */
function lastSignOfOldBoot({ node, record }: Context, name: string): number {
  // The boot may have come at any time since the node was let go, whatever was written to it for other policies.
  if (record.releasedPlugins.includes(name)) return node.createdAt;
  const written = isNewBoot(record.boot, node.boot) ? node.conditions : [];
  const times = written.map(({ lastTransitionTime }) => parseTime(lastTransitionTime) ?? 0);
  return Math.max(node.createdAt, Math.max(...times) - REPORT_LAG_MS);
}

/** Whether the node's value comes from the plugin. */
const hasReported = ({ node }: Context, name: string): boolean =>
  !!node.capacity.get(name) && !mayHaveStandInCapacity(node, name);

/** The guard's strip ends an exposure long before a controller that was down gets to see it. */
function exposureAtBoot(context: Context, name: string): Exposure {
  const { node, record, now } = context;
  const [from, value] = [lastSignOfOldBoot(context, name), valueOn(node, name)];
  const [bootID, time] = own(node.annotations, STRIPPED)?.split("/") ?? [];
  const strippedAt = node.boot.startsWith(`${bootID}/`) && record.plugins.includes(name) ? parseTime(time) : undefined;
  // The time is the node's, which can be far off just after a boot.
  if (strippedAt === undefined || strippedAt < from || strippedAt > now)
    return { name, from, seenAt: now, wasZero: isExactly(value, 0) || undefined };
  return { name, from, seenAt: strippedAt, wasZero: true, pluginAt: hasReported(context, name) ? now : undefined };
}

function exposureOf(context: Context, name: string, matches: readonly Match[]): Exposure | undefined {
  const { node, record, now } = context;
  const value = valueOn(node, name);
  if (!isGuarded(context, node, name, matches)) return undefined;
  if (bootsSeenFor(name, matches).some((boot) => isReboot(boot, node.boot))) return exposureAtBoot(context, name);

  const pluginAt = hasReported(context, name) ? now : undefined;
  const stored = record.exposed.find((each) => each.name === name);
  const absence = record.absent.find((each) => each.name === name);
  if (absence && !isExactly(value, undefined)) return { name, from: absence.from, seenAt: now, pluginAt };
  if (stored) return { ...stored, seenAt: startedOrNow(stored.seenAt, now), pluginAt: stored.pluginAt ?? pluginAt };
  if (record.plugins.includes(name)) return undefined;
  // restock meets the name for the first time. The Node began without it, which pods that were already bound got past.
  const isStillAbsent = isExactly(value, undefined) && isYoung(node, now);
  return { name, from: node.createdAt, seenAt: isStillAbsent ? now : node.createdAt - 1, pluginAt };
}

/** With what this very plan finds, before that is recorded. Only the names that are `listed` are watched. */
export const exposuresOf = (context: Context, listed?: Values["listed"]): Exposure[] =>
  [...context.ownership.plugins]
    .filter(([name]) => listed?.plugins.includes(name) ?? true)
    .flatMap(([name, matches]) => exposureOf(context, name, matches) ?? []);

/**
 * The plugins' names that started pods request while the node lacks them. That harms nothing if only a scheduler knows
 * the name. But once a plugin reports it, those pods turn out to have started without their device.
 */
function absentUnderPods({ pods, now, record, ownership }: Context, { node }: Values): DevicesPart["absent"] {
  const isAbsent = (name: string) => isExactly(valueOn(node, name), undefined);
  if (!pods.items) return record.absent.filter(({ name }) => isAbsent(name));
  const wasReported = (name: string) =>
    record.plugins.includes(name) && record.exposed.every((each) => each.name !== name || each.pluginAt !== undefined);
  const needsPlugin = (name: string) =>
    inUse(pods.items?.filter((pod) => !pod.draResources.includes(name)) ?? [], name) > 0;
  return [...ownership.plugins]
    .filter(([name, matches]) => isExact(matches) && isAbsent(name) && needsPlugin(name))
    .map(
      ([name]) =>
        record.absent.find((each) => each.name === name) ?? {
          name,
          from: wasReported(name) ? now - REPORT_LAG_MS : node.createdAt,
        },
    );
}

// 2. What speaks against each container.

/** Three of the kubelet's status periods: by then a refused pod shows as Failed, and a container's device is listed. */
export const SETTLE_MS = 30_000;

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
function wasExposed(pod: Pod, { name, seenAt }: Exposure): boolean {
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

const warningKeyOf = ({ pod, certainty }: Pick<MissingDevice, "pod" | "certainty">): string =>
  `${pod.uid}/${certainty}`;

/** What is known of one container's device. */
interface Signs {
  readonly exposure: Exposure | undefined;
  /** The first sign: it started while it could have missed its device. */
  readonly isEarly: boolean;
  /** The kubelet lists this name for other containers, and not for this one. */
  readonly isUnlisted: boolean;
  /** The second sign, once it has lasted: since when restock has counted that against it. */
  readonly unlistedSince: number | undefined;
  /** The start of a run that began too early, but whose device the kubelet has listed. */
  readonly clearedRun: number | undefined;
}

const NO_SIGNS: Signs = {
  exposure: undefined,
  isEarly: false,
  isUnlisted: false,
  unlistedSince: undefined,
  clearedRun: undefined,
};

/** A container that has started, and one resource that it requests. */
interface Holder {
  readonly pod: Pod;
  readonly container: Container;
  readonly startedAt: number;
  readonly resource: string;
}

const holdersAmong = (pods: readonly Pod[]): Holder[] =>
  pods
    .filter((pod) => pod.stage !== "finished" && !pod.terminating)
    .flatMap((pod) =>
      pod.containers.flatMap((container) => {
        const { startedAt, state, resources } = container;
        if (startedAt === undefined || state === "finished") return [];
        const ofPlugins = resources.filter((name) => !pod.draResources.includes(name));
        return ofPlugins.map((resource) => ({ pod, container, startedAt, resource }));
      }),
    );

const suspectName = ({ pod, container, resource }: Holder): string => `${pod.uid}/${container.name}/${resource}`;

function signsOf(
  context: Context,
  holder: Holder,
  exposure: Exposure | undefined,
  withHealth: readonly string[],
): Signs {
  const { now, record } = context;
  const { pod, container, startedAt, resource } = holder;
  if (!isWatched(context, resource)) return NO_SIGNS;
  // This run is from before the boot.
  if (exposure && startedAt < exposure.from) return NO_SIGNS;

  const stored = record.suspects.find(({ name }) => name === suspectName(holder));
  const isListed = container.devices.includes(resource);
  // A 0 that is trusted now may stop being so, after the kubelet's listing has gone. So record the listing in any case.
  const mayBeEarly =
    exposure !== undefined && startedTooEarly(pod, startedAt, { ...exposure, wasZero: undefined }, now);
  const clearedRun = stored?.clearedRun === startedAt || (isListed && mayBeEarly) ? startedAt : undefined;
  const isEarly = exposure !== undefined && !clearedRun && startedTooEarly(pod, startedAt, exposure, now);

  const isUnlisted = !isListed && container.role === "main" && withHealth.includes(resource);
  // Every container is unlisted as it starts, and ordinary pods must cost no writes. Nor must each round of a crash loop.
  const isDue = container.state === "running" && (isEarly || now >= startedAt + SETTLE_MS);
  const counts = isUnlisted && (isDue || stored?.unlistedSince !== undefined);
  const unlistedSince = counts ? startedOrNow(stored?.unlistedSince, now) : undefined;
  return { exposure, isEarly, isUnlisted, unlistedSince, clearedRun };
}

function verdictOn(holder: Holder, signs: Signs, isDeviceGone: boolean, now: number): MissingDevice | [] {
  const { pod, container, startedAt, resource } = holder;
  const { exposure, isEarly, unlistedSince } = signs;
  if (!isEarly && unlistedSince === undefined && !isDeviceGone) return [];
  const staysUnlisted = unlistedSince !== undefined && now >= unlistedSince + SETTLE_MS;
  const hasSecondSign = staysUnlisted && container.state === "running" && now >= startedAt + SETTLE_MS;
  const seenAt = exposure?.seenAt ?? -Infinity;
  const mayPredateBoot = now < seenAt + SETTLE_MS && container.restarts === 0 && startedAt < seenAt;
  return {
    pod,
    container: container.name,
    resource,
    certainty: isEarly && hasSecondSign ? "certain" : "possible",
    startedTooEarly: isEarly,
    isDeviceGone,
    awaitingPlugin: exposure !== undefined && exposure.pluginAt === undefined,
    settlesAt: seenAt + SETTLE_MS,
    isUnsettled: isEarly ? mayPredateBoot : !staysUnlisted && !isDeviceGone,
  };
}

/** The times at which a container will have been watched for long enough to say more. */
const wakesFor = ({ startedAt }: Holder, { exposure, isUnlisted, unlistedSince = startedAt }: Signs): number[] => [
  ...(exposure?.wasZero && exposure.pluginAt === undefined ? [exposure.seenAt + SETTLE_MS] : []),
  ...(isUnlisted ? [startedAt + SETTLE_MS, unlistedSince + SETTLE_MS] : []),
];

function search(context: Context, { listed }: Values) {
  const { node, pods, now } = context;
  const holders = holdersAmong(pods.items ?? []);
  const report = holders.length > 0 ? standInReportOf(node) : undefined;
  const exposures = exposuresOf(context, listed)
    // For a name that the stand-in registered, the kubelet starts no container before the plugin is back.
    .filter(({ name }) => !report?.registered.includes(name))
    .map((each) => (admitsAtZero(context) ? { ...each, wasZero: undefined } : each));
  const health = healthReported(context);
  const judged = holders.map((holder) => {
    const exposure = exposures.find(({ name }) => name === holder.resource);
    return { holder, signs: signsOf(context, holder, exposure, health?.names ?? []) };
  });
  const missing = judged.flatMap(({ holder, signs }) =>
    verdictOn(holder, signs, report !== undefined && hasLostDevice(report, holder.pod, holder.resource), now),
  );
  return {
    missing,
    healthReported: health,
    suspects: judged.flatMap(({ holder, signs: { clearedRun, unlistedSince } }): Suspect | [] =>
      (clearedRun ?? unlistedSince) === undefined ? [] : { name: suspectName(holder), clearedRun, unlistedSince },
    ),
    wakes: [
      ...judged.flatMap(({ holder, signs }) => wakesFor(holder, signs)),
      ...missing.map((each) => each.settlesAt),
    ],
  };
}

// 3. Which pods are named, what they are told, and what is recorded.

/** One entry for each pod that is to be named, with the surest evidence against it. */
function namedPods(missing: readonly MissingDevice[]): MissingDevice[] {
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

/** An exposure is forgotten once its plugin is back and no pod from that time is left. */
function exposuresToKeep(context: Context, { node, listed }: Values): Exposure[] {
  const { pods, record, ownership, claims } = context;
  const isFrozen = ({ name }: Exposure) =>
    !ownership.plugins.has(name) && claims.frozen.some(({ plugins }) => plugins.includes(name));
  const matters = (exposure: Exposure) =>
    exposure.pluginAt === undefined ||
    (pods.items?.some((pod) => pod.stage !== "finished" && wasExposed(pod, exposure)) ?? true);
  // This very plan may have deleted the name, for DRA to serve it.
  const stays = ({ name }: Exposure) =>
    node.capacity.has(name) || isGuarded(context, node, name, ownership.plugins.get(name) ?? []);
  return [...exposuresOf(context, listed).filter(matters).filter(stays), ...record.exposed.filter(isFrozen)];
}

export interface PodsWithoutDevice extends Effects {
  /** Each container that may lack its device, even if it is too soon to name its pod. */
  readonly missing: readonly MissingDevice[];
  readonly withoutDevice: readonly MissingDevice[];
  /** What changes in its part of the record. */
  readonly part: Partial<DevicesPart>;
}

const UNWATCHED: DevicesPart = {
  exposed: [],
  absent: [],
  suspects: [],
  healthReported: undefined,
  warnedWithoutDevice: [],
};

/** Names the pods that run without their device, and records what it takes to go on naming them. */
export function podsWithoutDevice(context: Context, values: Values): PodsWithoutDevice {
  const { node, pods, now, record, isServed } = context;
  const none = { missing: [], withoutDevice: [] };
  if (pods.freshness === "off") return { ...none, part: isServed ? UNWATCHED : {} };
  const watched = isServed
    ? { exposed: exposuresToKeep(context, values), absent: absentUnderPods(context, values) }
    : {};
  if (!pods.items) return { ...none, part: watched };

  const { missing, wakes, ...evidence } = search(context, values);
  const withoutDevice = namedPods(missing);
  // On a node that no policy selects nothing is written, but the commands name its pods all the same.
  if (!isServed) return { missing, withoutDevice, part: {} };
  const stillWarned = withoutDevice
    .flatMap(({ pod }) => [warningKeyOf({ pod, certainty: "certain" }), warningKeyOf({ pod, certainty: "possible" })])
    .filter((key) => record.warnedWithoutDevice.includes(key));
  const isNews = (found: MissingDevice) =>
    ![found, { ...found, certainty: "certain" as const }].some((each) => stillWarned.includes(warningKeyOf(each)));
  // A kubelet that is not Ready may not have reported yet that it refused the pod.
  const news = withoutDevice.filter((found) => node.ready === "True" && now >= found.settlesAt && isNews(found));
  const warnedWithoutDevice = [...stillWarned, ...news.map(warningKeyOf)];
  return {
    missing,
    withoutDevice,
    part: { ...watched, ...evidence, warnedWithoutDevice },
    wakes,
    problems: withoutDevice.flatMap(({ pod, resource }) =>
      podProblem(
        context,
        resource,
        "PodWithoutDevice",
        `${podId(pod)} may be running without its ${resource}; see restock status`,
      ),
    ),
    events: news.map(
      (found): PlannedEvent => ({
        pod: found.pod,
        type: "Warning",
        reason: "StartedWithoutDevice",
        note: `On ${node.name}, ${describeMissingDevice(found)}.`,
      }),
    ),
  };
}

/** For the policies that list the resource. If none does, it is for all of the node's, so that it is never lost. */
export function podProblem(
  { ownership, claims }: Context,
  resource: string,
  reason: Reason,
  message: string,
): PolicyProblem[] {
  const listing = policiesOf(ownership.plugins.get(resource));
  const policies = listing.length > 0 ? listing : claims.active.map(({ policy }) => policy);
  return policies.map((policy) => ({ policy, problem: { resource, reason, message } }));
}
