// Which pods run without their device. The controller and the commands all ask here.

import { compareText, groupBy, sortedSet } from "../../model/collections.ts";
import type { Container } from "../../model/container.ts";
import { type Pod, podId } from "../../model/pod.ts";
import type { Context } from "../context.ts";
import { isGuarded } from "./evidence.ts";
import { exposuresOf } from "./exposure.ts";
import { isExact } from "./ownership.ts";
import type { Exposure, ListedNames, State } from "./record.ts";

/** Three of the kubelet's status periods: by then a refused pod shows as Failed, and a container's device is listed. */
const SETTLE_MS = 30_000;

/** For the node's clock against restock's, and for the moment between a container's creation and its start. */
const SLACK_MS = 2000;

export interface MissingDevice {
  readonly pod: Pod;
  readonly container: string;
  readonly resource: string;
  readonly certainty: "certain" | "possible";
  /** It started when it could have gone without, whatever the kubelet lists. */
  readonly startedTooEarly: boolean;
  /** Whether the plugin has yet to report since the boot. */
  readonly awaitingPlugin: boolean;
  /** Before this, the pod may yet turn out to have been refused. */
  readonly settlesAt: number;
  /** The pod's status may still show a container from before the boot, so it is a risk but is not to be named. */
  readonly mayPredateBoot: boolean;
}

/** Whether the kubelet may have admitted the pod on a stale value. It admits a static pod before it has read any. */
export function wasExposed(pod: Pod, { name, seenAt }: Exposure): boolean {
  if (!pod.requests.has(name)) return false;
  return pod.static || (pod.createdAt <= seenAt && (pod.admittedAt ?? 0) <= seenAt + SLACK_MS);
}

/**
 * A pod gets past a zero with its device, if the plugin is back at once. But it also gets past without, if the kubelet
 * admits it before a slow API server has shown it the zero. So a zero vouches for a pod only if the plugin soon reports.
 */
const zeroVouches = ({ wasZero, seenAt, pluginAt }: Exposure, now: number): boolean =>
  wasZero === true && (pluginAt ?? now) < seenAt + SETTLE_MS;

function startedTooEarly(pod: Pod, startedAt: number, exposure: Exposure, now: number): boolean {
  const { seenAt, pluginAt = Infinity } = exposure;
  const wasProtected = zeroVouches(exposure, now) && !pod.static && startedAt > seenAt - SLACK_MS;
  return wasExposed(pod, exposure) && !wasProtected && startedAt <= pluginAt + SLACK_MS;
}

function isWatched(context: Context, name: string): boolean {
  const matches = context.ownership.plugins.get(name);
  return matches !== undefined && (isExact(matches) || isGuarded(context, context.node, name, matches));
}

/** The plugins' names for which this kubelet lists each main container's devices. It lists no other container's. */
export function healthReported(context: Context): State["healthReported"] {
  const { node, pods, now, record } = context;
  const { kubeletVersion } = node;
  const stored = record.healthReported;
  // For a while after a change of version, what pods show may be the old kubelet's work.
  if (stored && stored.kubeletVersion !== kubeletVersion) return { kubeletVersion, names: [], upgradedAt: now };
  if (typeof pods === "string" || now < (stored?.upgradedAt ?? -Infinity) + SETTLE_MS) return stored;
  const shown = pods.flatMap(({ containers }) => containers.flatMap(({ devices }) => devices));
  const names = sortedSet([...(stored?.names ?? []), ...shown]).filter((name) => isWatched(context, name));
  return names.length > 0 ? { kubeletVersion, names } : undefined;
}

export const warningKeyOf = ({ pod, certainty }: Pick<MissingDevice, "pod" | "certainty">): string =>
  `${pod.uid}/${certainty}`;

/** `wakes` are the times at which a container will have run for long enough to say more. */
export function missingDevices(context: Context, listed?: ListedNames): { missing: MissingDevice[]; wakes: number[] } {
  const { pods, now, record, ownership } = context;
  const missing: MissingDevice[] = [];
  const wakes: number[] = [];
  if (typeof pods === "string" || ownership.plugins.size === 0) return { missing, wakes };
  const exposures = exposuresOf(context, listed);
  const withHealth = healthReported(context)?.names ?? [];

  const judge = (pod: Pod, { name, role, state, startedAt, restarts, devices }: Container, resource: string) => {
    if (startedAt === undefined || state === "finished" || devices.includes(resource)) return;
    if (!isWatched(context, resource) || pod.draResources.includes(resource)) return;
    const exposure = exposures.find((each) => each.name === resource);
    if (exposure && startedAt < exposure.from) return;

    const wouldBeListed = role === "main" && withHealth.includes(resource);
    const isProven = wouldBeListed && state === "running" && now >= startedAt + SETTLE_MS;
    // Or a container in a crash loop would be cleared, and found again, at each of its starts.
    const wasProven = wouldBeListed && record.warnedWithoutDevice.includes(warningKeyOf({ pod, certainty: "certain" }));
    if (wouldBeListed) wakes.push(startedAt + SETTLE_MS);
    if (exposure?.wasZero && exposure.pluginAt === undefined) wakes.push(exposure.seenAt + SETTLE_MS);
    const isEarly = exposure !== undefined && startedTooEarly(pod, startedAt, exposure, now);
    if (!isProven && !wasProven && !isEarly) return;

    const seenAt = exposure?.seenAt ?? -Infinity;
    const settlesAt = seenAt + SETTLE_MS;
    wakes.push(settlesAt);
    missing.push({
      pod,
      container: name,
      resource,
      certainty: isProven ? "certain" : "possible",
      startedTooEarly: isEarly,
      awaitingPlugin: exposure !== undefined && exposure.pluginAt === undefined,
      settlesAt,
      mayPredateBoot: now < settlesAt && restarts === 0 && startedAt < seenAt,
    });
  };
  for (const pod of pods.filter((each) => each.stage !== "finished" && !each.terminating))
    for (const container of pod.containers) for (const resource of container.resources) judge(pod, container, resource);
  return { missing, wakes };
}

/** One entry for each pod that is to be named, with the surest evidence against it. */
export function namedPods(missing: readonly MissingDevice[]): MissingDevice[] {
  const byPod = groupBy(
    missing.filter(({ mayPredateBoot }) => !mayPredateBoot),
    ({ pod }) => pod,
  );
  return [...byPod.values()]
    .flatMap((found) => found.find(({ certainty }) => certainty === "certain") ?? found.slice(0, 1))
    .sort((a, b) => compareText(podId(a.pod), podId(b.pod)));
}

export function describeMissingDevice({ container, resource, certainty, awaitingPlugin }: MissingDevice): string {
  const evidence = awaitingPlugin
    ? `it started on a stale value, and the plugin for ${resource} has not reported since`
    : "it may have started on a stale value, before the plugin had registered";
  const finding =
    certainty === "certain"
      ? `the container ${container} runs without its ${resource}: the kubelet lists no device for it`
      : `the container ${container} may be running without its ${resource}: ${evidence}`;
  return `${finding}. A container gets its device only when it starts with the plugin there, so restart it or recreate the pod once the plugin is back. Until then, a kubelet restart may refuse the pod`;
}
