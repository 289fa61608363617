// Why a node is, or is not, taking pods. Unlike a policy's result, this judges the values that the node has right now.

import { isValid, type Policy } from "../../../api/policy.ts";
import { findingOf } from "../../../kubelet/explain.ts";
import { wasRefused } from "../../../kubelet/refusal.ts";
import { groupBy, own, sortedSet } from "../../../model/collections.ts";
import { covers, isExtendedName, isPattern } from "../../../model/names.ts";
import { conditionOf, isDown, isPaused, namesOn, RESOURCES_READY } from "../../../model/node.ts";
import { hasStarted, inUse, type Pod, podId } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeTaint } from "../../../model/taint.ts";
import { timestamp } from "../../../model/time.ts";
import type { DaemonSet } from "../../../model/workload.ts";
import {
  type Assessment,
  assess,
  type Context,
  carries,
  closesAt,
  describeChange,
  describeHolder,
  describeMissingDevice,
  describeProblem,
  describeRecovery,
  describeRelease,
  describeTaintChange,
  isClosed,
  isProtectedAt,
  orphanedGateKeys,
  type Plan,
  planAssessed,
  pluginPodOf,
  type Reason,
  type ResourceCheck,
  releasedAt,
  rolloutsOf,
  showValue,
  startedAt,
  timesOutAt,
  valueOn,
  withCause,
} from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { daemonSetIdOf, keptOff, wouldNotReturn } from "../../kept-off.ts";

/** The pods that hold a device's name, if the node has too few of it or some are unhealthy. */
function holdersOfLost({ list, name, unmet }: ResourceCheck, { node, ownership }: Context, pods: readonly Pod[]) {
  const isUnhealthy = (member: string) => (node.allocatable.get(member) ?? 0) < (node.capacity.get(member) ?? 0);
  const members =
    list === "devicePlugins" || list === "waitFor" ? ownership.membersOf(name).filter(isExtendedName) : [];
  const unhealthy = list === "devicePlugins" ? members.filter(isUnhealthy) : [];
  return (unmet ? members : unhealthy).flatMap((resource) =>
    pods
      .filter((pod) => hasStarted(pod) && pod.requests.get(resource) && !pod.draResources.includes(resource))
      .map(({ namespace, name, requests }) => ({
        namespace,
        name,
        resource,
        amount: formatAmount(resource, requests.get(resource) ?? 0),
      })),
  );
}

function resourceRow(policy: string, check: ResourceCheck, context: Context, pods: readonly Pod[]) {
  const { list, name, wanted, present, unmet, conflict, restsOnSlices, statuses } = check;
  const { node, ownership } = context;
  const source = context.policies.filter(isValid).find((each) => each.name === policy);
  const plugin = source && list === "devicePlugins" ? pluginPodOf(source, name, node, context) : undefined;
  const lack = unmet && source ? describeProblem(withCause(unmet, source, node, context)) : unmet;
  const show = (amount: number | undefined) => (amount === undefined ? null : formatAmount(name, amount));
  const isSum = list === "draDrivers" || restsOnSlices || isPattern(name);
  const members = ownership.membersOf(name);
  const holder = conflict && ownership.holderOf(name);
  const overruling = holder && `${name} is not advertised by the policy ${policy}: ${describeHolder(holder)}`;
  return {
    name,
    policy,
    list,
    declared: show(wanted),
    actual: isSum ? show(present) : showValue(name, valueOn(node, name)),
    inUse: list === "draDrivers" ? null : show(members.reduce((sum, member) => sum + inUse(pods, member), 0)),
    ...(statuses && { declared: statuses.wanted, actual: statuses.present ?? "absent", inUse: null }),
    reason: (unmet ?? conflict)?.reason ?? null,
    message: lack?.message ?? overruling ?? null,
    missing: unmet !== undefined,
    overruled: conflict !== undefined,
    plugin: plugin ? { ...plugin, pod: plugin.pod ? podId(plugin.pod) : null } : null,
    heldBy: holdersOfLost(check, context, pods),
  };
}

/** A kubelet counts a plugin's unhealthy devices in capacity, and leaves them out of allocatable. */
function unhealthyDevices({ node, ownership }: Context, checks: readonly ResourceCheck[]): string[] {
  const isMissing = (name: string) => checks.some((check) => check.unmet && covers(check.name, name));
  return checks
    .filter(({ list, restsOnSlices }) => list === "devicePlugins" && !restsOnSlices)
    .flatMap(({ name }) => ownership.membersOf(name))
    .flatMap((name) => {
      const { capacity = 0, allocatable = 0 } = valueOn(node, name);
      if (allocatable >= capacity || isMissing(name)) return [];
      return `${name}: only ${formatAmount(name, allocatable)} of ${formatAmount(name, capacity)} are healthy, which meets the minimum; set allHealthy to require all of them`;
    });
}

/** A gate keeps a DaemonSet off only if it has no pod on the node. A NoSchedule taint removes none. */
function keptOffBy(key: string, { node, pods }: NodeInput, daemonSets: readonly DaemonSet[]) {
  const running = wouldNotReturn(daemonSets, node, pods.items, key);
  const withPod = running.map((pod) => daemonSetIdOf(pod, daemonSets));
  return {
    keptOff: keptOff(daemonSets, node, key).filter((id) => !withPod.includes(id)),
    wouldNotReturn: running.map(podId),
  };
}

/** The extended resources that no live policy declares for the node. `writer` is a field manager. */
function undeclaredOn({ node }: Context, declared: readonly { name: string }[], pods: readonly Pod[]) {
  const writerOf = (name: string) => (node.kubeletWrote?.includes(name) ? "kubelet" : own(node.othersWrote, name));
  return sortedSet(namesOn(node))
    .filter((name) => isExtendedName(name) && !declared.some((each) => covers(each.name, name)))
    .map((name) => ({
      name,
      actual: showValue(name, valueOn(node, name)),
      inUse: formatAmount(name, inUse(pods, name)),
      writer: writerOf(name) ?? null,
    }));
}

const closingGates = ({ claims, now }: Context): string[] =>
  claims.active.flatMap(({ source, gate: stored }) => {
    const { gate } = source.spec;
    const at = gate && !isClosed(stored) ? closesAt(stored, gate) : undefined;
    return at !== undefined && at > now
      ? `the gate ${gate?.taintKey} closes at ${timestamp(at)}, unless the node has everything again by then`
      : [];
  });

const comingRestarts = ({ pluginRestarts }: Plan, now: number): string[] =>
  pluginRestarts.map((each) => {
    const when = each.dueAt > now ? `from ${timestamp(each.dueAt)}, ` : "";
    return `restartPlugins deletes ${podId(each.pod)} ${when}as soon as its hourly limit allows: ${describeRecovery(each)}`;
  });

/** The problems that the rows of resources do not show. */
const NOTED: readonly Reason[] = [
  "Shrinking",
  "Paused",
  "RecordUnreadable",
  "WrongWriter",
  "NeverReported",
  "Unprotected",
  "GateBudgetExhausted",
  "Flapping",
  "NotRecovered",
];

const timeOrNull = (at: number | undefined) => (at === undefined ? null : timestamp(at));

type NodeState = "down" | "waiting" | "degraded" | "ready" | "unmanaged";

function stateOf({ node, claims }: Context, isWaiting: boolean, isDegraded: boolean): NodeState {
  if (isDown(node)) return "down";
  if (isWaiting) return "waiting";
  if (isDegraded) return "degraded";
  return claims.active.length > 0 ? "ready" : "unmanaged";
}

export function status(input: NodeInput, seen: Assessment = assess(input), plan: Plan = planAssessed(seen)) {
  const { node, policies } = input;
  const daemonSets = typeof input.daemonSets === "object" ? input.daemonSets : [];
  const pods = input.pods.items;
  const { context, checks, atRisk, withoutDevice } = seen;
  const { claims } = context;
  const resources = checks.map(({ policy, check }) => resourceRow(policy, check, context, pods));

  const gates = [
    ...claims.active.flatMap(({ policy, source, gate: stored }) => {
      const { gate } = source.spec;
      if (!gate || !carries(node, gate.taintKey)) return [];
      return {
        key: gate.taintKey,
        policy,
        since: timeOrNull(startedAt(stored)),
        timesOutAt: timeOrNull(timesOutAt(stored, gate)),
        onTimeout: gate.onTimeout,
        whileRunning: stored?.state === "closed-while-running",
      };
    }),
    ...orphanedGateKeys(node, policies).map((key) => ({
      key,
      policy: null,
      since: null,
      timesOutAt: null,
      onTimeout: null,
      whileRunning: false,
    })),
  ].map((gate) => ({ ...gate, ...keptOffBy(gate.key, input, daemonSets) }));

  const condition = conditionOf(node, RESOURCES_READY);
  const isWaiting = gates.length > 0 || resources.some(({ missing }) => missing);
  return {
    name: node.name,
    state: stateOf(context, isWaiting, withoutDevice.length > 0),
    missingSince: (condition?.status === "False" && condition.lastTransitionTime) || null,
    paused: isPaused(node),
    devices: plan.protection.devices,
    protection: isProtectedAt(plan.protection),
    policies: claims.active.map(({ policy }) => policy),
    waitingFor: claims.active
      .map(({ policy }) => policy)
      .filter(
        (name) =>
          checks.some(({ policy, check }) => policy === name && check.unmet) ||
          plan.results.some(({ policy, state }) => policy.name === name && state === "waiting"),
      ),
    dryRunPolicies: plan.results.filter(({ policy }) => policy.spec.dryRun).map(({ policy }) => policy.name),
    resources,
    undeclared: undeclaredOn(context, resources, pods),
    gates,
    otherTaints: node.taints
      .filter((taint) => taint.effect !== "PreferNoSchedule" && gates.every(({ key }) => key !== taint.key))
      .map(describeTaint),
    unwritten: [...plan.changes.map(describeChange), ...plan.taintChanges.map(describeTaintChange)],
    notes: sortedSet([
      // With no cause: the resource's own row says what its plugin's pod is doing.
      ...plan.results.flatMap(({ problems }) =>
        problems.filter(({ reason }) => NOTED.includes(reason)).map(({ message }) => message),
      ),
      ...closingGates(context),
      ...comingRestarts(plan, input.now),
      ...unhealthyDevices(
        context,
        checks.map(({ check }) => check),
      ),
    ]),
    turns: plan.results.flatMap(({ policy, slots }) =>
      slots.map(({ resource, from, to, at }) => ({
        policy: policy.name,
        resource,
        from: formatAmount(resource, from),
        to: formatAmount(resource, to),
        at: timestamp(at),
      })),
    ),
    releases: plan.releases.map((release) => ({
      policy: release.policy,
      at: timestamp(releasedAt(release)),
      advertised: release.advertised.map(({ name }) => name),
      plugins: release.plugins,
      gate: (release.hasLeft && release.gate?.key) || null,
      message: describeRelease(release),
    })),
    podsAtRisk: atRisk.map((refusal) => findingOf(node.name, refusal)),
    restartSafe: seen.restartSafe,
    podsWithoutDevice: withoutDevice.map((found) => ({
      namespace: found.pod.namespace,
      name: found.pod.name,
      container: found.container,
      resource: found.resource,
      certainty: found.certainty,
      message: describeMissingDevice(found),
    })),
    heldPods: seen.held.map(({ pod: { namespace, name }, resource }) => ({ namespace, name, resource })),
    refusedPods: pods.filter(wasRefused).map(({ namespace, name, reason }) => ({ namespace, name, reason })),
  };
}

export type NodeStatus = ReturnType<typeof status>;

/** Whether restock has anything to do with the node, or its stand-in has left a pod in trouble. */
export const isShown = (node: NodeStatus): boolean =>
  (["policies", "resources", "releases", "gates", "unwritten", "heldPods", "podsWithoutDevice"] as const).some(
    (list) => node[list].length > 0,
  );

/** What makes the command exit 1. */
export const isTroubled = ({ state, restartSafe, unwritten, releases, heldPods }: NodeStatus): boolean =>
  (state !== "ready" && state !== "unmanaged") ||
  restartSafe === "False" ||
  unwritten.length + releases.length + heldPods.length > 0;

/** The nodes of which there is something to say, the troubled ones first. */
export function problemNodes(nodes: readonly NodeStatus[]): NodeStatus[] {
  const hasRemarks = ({ paused, notes, podsAtRisk, refusedPods }: NodeStatus) =>
    paused || notes.length + podsAtRisk.length + refusedPods.length > 0;
  return [...nodes.filter(isTroubled), ...nodes.filter((node) => !isTroubled(node) && hasRemarks(node))];
}

/** It is degraded only by pods that may have their device after all. */
export const isMaybeDegraded = ({ state, podsWithoutDevice }: NodeStatus): boolean =>
  state === "degraded" && podsWithoutDevice.every(({ certainty }) => certainty !== "certain");

/** A policy's nodes, counted as in its own status. A degraded node is also ready or waiting. */
export function policyLine(policy: Policy, nodes: readonly NodeStatus[]) {
  const selected = nodes.filter(({ policies, dryRunPolicies }) =>
    [...policies, ...dryRunPolicies].includes(policy.name),
  );
  const up = selected.filter(({ state }) => state !== "down");
  const waiting = up.filter(({ waitingFor }) => waitingFor.includes(policy.name)).length;
  return {
    nodes: selected.length,
    ready: up.length - waiting,
    waiting,
    degraded: up.filter(({ state }) => state === "degraded").length,
    maybeDegraded: up.filter(isMaybeDegraded).length,
    down: selected.length - up.length,
    rollouts: rolloutsOf(
      selected.flatMap(({ turns }) =>
        turns.flatMap((turn) => (turn.policy === policy.name ? { ...turn, at: Date.parse(turn.at) } : [])),
      ),
      selected.length,
    ),
  };
}

/** Of the policies that share a gate's key, the one that will keep it closed longest. */
export function decidingGates({ gates }: NodeStatus): NodeStatus["gates"] {
  const closedUntil = ({ timesOutAt, onTimeout, whileRunning }: NodeStatus["gates"][number]) => {
    if (whileRunning) return Number.MAX_SAFE_INTEGER;
    if (timesOutAt === null) return 0;
    return onTimeout === "Hold" ? Number.MAX_SAFE_INTEGER : Date.parse(timesOutAt);
  };
  return [...groupBy(gates, ({ key }) => key).values()].map((sharers) =>
    sharers.reduce((longest, gate) => (closedUntil(gate) > closedUntil(longest) ? gate : longest)),
  );
}
