// `recovery.restartPlugins`: deletes the pod of a plugin that runs, but from which the kubelet has no devices.
//
// A restart takes two plans. The first records it on the node, and the second, which reads that record, deletes the pod.
// So every restart is counted, whichever leader made it. The record only ever holds a restart back: the pod comes from
// the policy's `daemonSet` and the node's own pods, and the limit is asked again before the deletion.

import { isValid, type ValidPolicy } from "../../api/policy.ts";
import { own, sortedSet } from "../../model/collections.ts";
import type { Slice } from "../../model/dra.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import { covers, domainOf, isPattern } from "../../model/names.ts";
import { isPaused, isUp, type Node, namesOn } from "../../model/node.ts";
import type { Pod } from "../../model/pod.ts";
import { isStandingIn } from "../../model/stand-in.ts";
import { someOf } from "../../model/text.ts";
import { startedOrNow, timestamp } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import type { Entry } from "../claims/declared.ts";
import { draDevicesFor, driversFor } from "../dra-devices.ts";
import type { Effects } from "../effects.ts";
import type { Gates } from "../gate.ts";
import { startsUntil } from "../gate.ts";
import { podsOfDaemonSet, whyNotPlaced } from "../readiness/plugin-pod.ts";
import { readRecord } from "../record/record.ts";
import type { WatchedPlugin } from "../record/schema.ts";
import { isPositive, valueOn } from "../values/change.ts";
import { describeRecovery, notRecovered, OBSTACLES, type Recovery } from "./recovery.ts";

/** How long the pod must have run, and the name been away. A recorded restart is good for as long. */
const PATIENCE_MS = 300_000;
export const RESTART_WINDOW_MS = 3_600_000;

/** How many of a policy's nodes may have a plugin restarted within the window. */
export const restartLimit = (matchedNodes: number): number => Math.ceil(matchedNodes / 10);

/** Until when each DaemonSet's last restart on the node counts against that limit. */
export const countedRestarts = (node: Node, now: number): [daemonSet: string, until: number][] =>
  readRecord(node).watchedPlugins.flatMap(({ name, restartedAt }) =>
    restartedAt === undefined ? [] : [[name, startedOrNow(restartedAt, now) + RESTART_WINDOW_MS]],
  );

/** A restart that is made unless the name returns first. */
export interface PluginRestart extends Recovery {
  readonly daemonSet: string;
  readonly dueAt: number;
  /** The node's record has it, so the deletion is next. */
  readonly isRecorded: boolean;
}

/** For a preview, in which neither the wait nor the limit is played out. */
export const describeRestart = (restart: Recovery): string =>
  `${describeRecovery(restart)}. restock waits five minutes first, and restarts plugins on at most a tenth of the nodes in any hour`;

/** An entry with a `daemonSet`, of a policy that has `restartPlugins`. */
interface Asking {
  readonly policy: ValidPolicy;
  readonly entry: Entry;
  readonly daemonSet: string;
  /** Until then the node is starting, and a plugin may well be waiting for its driver. */
  readonly startsUntil: number;
}

const askingEntries = (context: Context, gates: Gates): Asking[] =>
  context.claims.active
    .filter(({ source }) => source.spec.recovery?.restartPlugins)
    .flatMap((claim) =>
      claim.resources.flatMap((entry) => {
        const policy = claim.source;
        const daemonSet = policy.spec.devicePlugins?.find(({ name }) => name === entry.name)?.daemonSet;
        return entry.list === "devicePlugins" && daemonSet
          ? { policy, entry, daemonSet, startsUntil: startsUntil(context, claim, gates) }
          : [];
      }),
    );

/** A driver whose devices are all tainted has none that count, and serves the name all the same. */
function isServedByDra(context: Context, { name, draDriver }: Entry): boolean | "unknown" {
  const { slices } = context.devices;
  const drivers = driversFor(context, name, draDriver);
  if (!drivers) return false;
  if (typeof slices === "string") return "unknown";
  const isIts = ({ nodeName, driver }: Slice) =>
    nodeName === context.node.name && (drivers.kind !== "one" || drivers.name === driver);
  return slices.some(isIts) || draDevicesFor(context, name, draDriver) !== 0;
}

/** The node must have some of it, has none at all, and DRA is not known to serve it there. */
function isAway(context: Context, node: Node, entry: Entry): boolean {
  const { name, count = 0 } = entry;
  if (count === 0 || !(isPattern(name) || context.ownership.plugins.has(name))) return false;
  const hasNone = context.ownership.membersOf(entry.name).every((member) => !isPositive(valueOn(node, member)));
  return hasNone && isServedByDra(context, entry) !== true;
}

/**
 * The positive names that show the plugin to be at work. A plugin may report names that no policy gives it, as after a
 * GPU is partitioned, so one in the same domain is taken for its own unless something says whose it is.
 */
function namesAtWork({ policies, ownership }: Context, node: Node, daemonSet: string): string[] {
  const entries = policies.filter(isValid).flatMap(({ spec }) => spec.devicePlugins ?? []);
  const its = entries.filter((entry) => entry.daemonSet === daemonSet);
  const isAnothers = (name: string) =>
    entries.some((entry) => entry.daemonSet && covers(entry.name, name)) ||
    ownership.advertised.has(name) ||
    isKubeletsOwn(node, name) ||
    (own(node.othersWrote, name) !== undefined && !node.kubeletWrote?.includes(name));
  return sortedSet(namesOn(node)).filter(
    (name) =>
      isPositive(valueOn(node, name)) &&
      its.some((entry) => covers(entry.name, name) || (domainOf(entry.name) === domainOf(name) && !isAnothers(name))),
  );
}

/** What is known of the last restart, as of now. `isPending` says whether its pod may yet have to be deleted. */
function lastRestart(stored: WatchedPlugin, isPending: boolean, mayTryAgain: boolean, now: number): WatchedPlugin {
  const { name, restarting, restartedAt, spent } = stored;
  if (restartedAt === undefined) return { name };
  if (restarting !== undefined && isPending) return { name, restarting, restartedAt: startedOrNow(restartedAt, now) };
  // The deletion may have come long after its record, so the hour runs from when it is seen to be over.
  const at = restarting === undefined ? startedOrNow(restartedAt, now) : now;
  if ((spent || restarting !== undefined) && !mayTryAgain) return { name, restartedAt: at, spent: true };
  return now < at + RESTART_WINDOW_MS ? { name, restartedAt: at } : { name };
}

/** Deleting a pod that nothing replaces would leave the node with no plugin at all. */
function whyNotReplaced({ daemonSets }: Context, node: Node, pod: Pod, id: string): string | undefined {
  const template = typeof daemonSets === "object" ? daemonSets.find((each) => each.id === id) : pod;
  const why = template ? whyNotPlaced(template, node)?.message : "does not exist";
  return why && `it would not come back, since its DaemonSet ${why}`;
}

function obstacleTo(context: Context, node: Node, pod: Pod, watched: WatchedPlugin): string | undefined {
  const { name, spent, restartedAt = 0 } = watched;
  if (spent)
    return `a restart at ${timestamp(restartedAt)} did not help, and restock will not try again until the resource returns or the node boots`;
  if (!pod.isDevicePlugin && !pod.mountsKubeletFolder)
    return "it does not mount the kubelet's device-plugins folder, so it may not be a device plugin";
  return isPaused(node) ? OBSTACLES.paused : whyNotReplaced(context, node, pod, name);
}

const OVER_LIMIT = "a tenth of the policy's nodes, or of the DaemonSet's, have had a plugin restarted in the last hour";

interface Outcome extends Effects {
  readonly watched: WatchedPlugin;
  readonly restart?: PluginRestart;
  /** The limit has room for the restart. */
  readonly isAllowed?: boolean;
}

function planPlugin(context: Context, node: Node, daemonSet: string, asking: readonly Asking[]): Outcome {
  const { pods, now, rebooted, record, allowedRestarts } = context;
  const stored = record.watchedPlugins.find(({ name }) => name === daemonSet) ?? { name: daemonSet };
  const isBelieved = isUp(node) && !isStandingIn(node);
  const away = isBelieved ? asking.filter(({ entry }) => isAway(context, node, entry)) : [];
  const atWork = away.length > 0 ? namesAtWork(context, node, daemonSet) : [];
  const isSilent = away.length > 0 && atWork.length === 0;
  const silentSince = isSilent ? startedOrNow(rebooted ? undefined : stored.silentSince, now) : undefined;

  const [pod, ...others] = podsOfDaemonSet(pods.items ?? [], daemonSet);
  const isStillThere = pods.freshness !== "current" || (pod?.uid === stored.restarting && !pod?.terminating);
  const isBack =
    isBelieved &&
    asking.some(({ entry }) => context.ownership.membersOf(entry.name).some((n) => node.allocatable.get(n)));
  const mayTryAgain = rebooted || isBack || asking.length === 0;
  const watched = { ...lastRestart(stored, isStillThere && !mayTryAgain, mayTryAgain, now), silentSince };

  const [first] = away;
  const isUnsure =
    pods.freshness !== "current" ||
    context.daemonSets === "pending" ||
    away.every(({ entry }) => isServedByDra(context, entry) === "unknown");
  // With a second pod, the DaemonSet is replacing the first already.
  if (!first || isUnsure || pod?.runningSince === undefined || pod.terminating || others.length > 0) return { watched };
  const hasRunAt = pod.runningSince + PATIENCE_MS;
  if (now < hasRunAt) return { watched, wakes: [hasRunAt] };

  const restart: PluginRestart = {
    pod,
    action: "delete",
    resource: first.entry.name,
    policies: [...new Set(away.map(({ policy }) => policy))],
    certainty: "certain",
    obstacle: undefined,
    daemonSet,
    dueAt: Math.max(hasRunAt, (silentSince ?? now) + PATIENCE_MS, ...away.map((each) => each.startsUntil)),
    isRecorded: watched.restarting === pod.uid && now < (watched.restartedAt ?? 0) + PATIENCE_MS,
  };
  const obstacle = isSilent
    ? obstacleTo(context, node, pod, watched)
    : `the node has ${someOf(atWork, 3)}, which this plugin may provide; if another plugin does, set daemonSet for that resource too`;
  if (obstacle) return { watched, problems: notRecovered(restart, obstacle) };
  if (now < restart.dueAt || !allowedRestarts) return { watched, restart, wakes: [restart.dueAt] };
  if (!allowedRestarts.includes(daemonSet)) return { watched, restart, problems: notRecovered(restart, OVER_LIMIT) };
  const recorded = restart.isRecorded ? watched : { ...watched, restarting: pod.uid, restartedAt: now };
  return { watched: recorded, restart, isAllowed: true };
}

export interface PluginRestarts extends Effects {
  readonly pluginRestarts: readonly PluginRestart[];
  /** The restarts whose pod is to be deleted now. */
  readonly recoveries: readonly Recovery[];
  /** It records a restart, and leaves the deletion to the next plan. */
  readonly isFirstStep: boolean;
  /** What changes in its part of the record. */
  readonly part: { readonly watchedPlugins?: readonly WatchedPlugin[] };
}

const NONE: PluginRestarts = { pluginRestarts: [], recoveries: [], isFirstStep: false, part: {} };

/** `node` is the node as the plan leaves it. */
export function planPluginRestarts(context: Context, node: Node, gates: Gates): PluginRestarts {
  const stored = context.record.watchedPlugins;
  const asking = askingEntries(context, gates);
  if (!context.isServed || asking.length + stored.length === 0) return NONE;
  const outcomes = sortedSet([...asking.map(({ daemonSet }) => daemonSet), ...stored.map(({ name }) => name)]).map(
    (id) =>
      planPlugin(
        context,
        node,
        id,
        asking.filter(({ daemonSet }) => daemonSet === id),
      ),
  );
  const allowed = outcomes.flatMap(({ restart, isAllowed }) => (restart && isAllowed ? restart : []));
  return {
    pluginRestarts: outcomes.flatMap(({ restart }) => restart ?? []),
    recoveries: allowed.filter(({ isRecorded }) => isRecorded),
    isFirstStep: allowed.some(({ isRecorded }) => !isRecorded),
    part: {
      watchedPlugins: outcomes
        .map(({ watched }) => watched)
        .filter(({ silentSince, restartedAt }) => (silentSince ?? restartedAt) !== undefined),
    },
    problems: outcomes.flatMap(({ problems = [] }) => problems),
    wakes: outcomes.flatMap(({ wakes = [] }) => wakes),
  };
}
