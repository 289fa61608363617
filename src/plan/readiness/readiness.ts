// What a claim asks of a node, beside what the node has. The condition, the gate and `restock status` all judge by this.

import { own, sortedSet } from "../../model/collections.ts";
import { covers, EVERY_PLUGIN, isNativeName, isPattern } from "../../model/names.ts";
import { type Condition, isYoung, type Node, RESOURCES_READY } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { formatAmount } from "../../model/quantity.ts";
import { describeStandingIn, isStandingIn, mayHaveStandInCapacity } from "../../model/stand-in.ts";
import { clip, someOf } from "../../model/text.ts";
import type { Context } from "../claims/context.ts";
import type { Entry } from "../claims/declared.ts";
import type { ServedClaim } from "../claims/lifecycle.ts";
import { describeHolder } from "../claims/ownership.ts";
import { countDevices, draDevicesFor } from "../dra-devices.ts";
import type { Effects, Problem } from "../effects.ts";
import { readRecord } from "../record/record.ts";
import type { Claim, ReadinessPart } from "../record/schema.ts";
import { whyWithheld } from "../values/advertise.ts";
import type { PlannedValues, Values } from "../values/values.ts";

export interface ResourceCheck {
  readonly list: Entry["list"];
  readonly name: string;
  /** The pattern under which the policy has the name, if it does not list the name itself. */
  readonly pattern?: string;
  /** Undefined where it cannot be worked out. */
  readonly wanted: number | undefined;
  /** Undefined while the slices or pods that would tell are not listed. */
  readonly present: number | undefined;
  /** Why it is not met. */
  readonly unmet: Problem | undefined;
  /** Set where another writer has the name. That alone leaves nothing unmet. */
  readonly conflict?: Problem | undefined;
  readonly restsOnSlices?: boolean;
  /** For a node condition, which counts as 1 of 1 while it has the wanted status. */
  readonly statuses?: { readonly wanted: string; readonly present: string | undefined };
}

export const DRA_UNAVAILABLE = "the cluster has no ResourceSlice API, or restock may not list them";

const unrecorded = (resource: string): Problem => ({
  resource,
  reason: "ReleasePending",
  message: `${resource}: restock no longer knows what the policy required of this node`,
});

function check({ list, name, count: wanted, problem }: Entry, present: number): ResourceCheck {
  if (wanted === undefined) return { list, name, wanted, present, unmet: problem ?? unrecorded(name) };
  if (present >= wanted) return { list, name, wanted, present, unmet: undefined };
  const isDra = list === "draDrivers";
  const message = `${name}: ${formatAmount(name, present)} of ${formatAmount(name, wanted)} ${isDra ? "untainted devices in ResourceSlices" : "allocatable"}`;
  return {
    list,
    name,
    wanted,
    present,
    unmet: { resource: name, reason: isDra ? "DevicesMissing" : "ResourceMissing", message },
  };
}

/** Of several policies' minimums for one name, the larger holds. */
function withLargestMinimum({ claims }: Context, entry: Entry): Entry {
  const all = claims.active.flatMap(({ resources }) => resources);
  const counts = all
    .filter(({ list, name }) => list === entry.list && name === entry.name)
    .map(({ count = 0 }) => count);
  return entry.count === undefined ? entry : { ...entry, count: Math.max(entry.count, ...counts) };
}

/** A name on the node. Where that has none of it allocatable, DRA may serve it instead. */
function nameCheck(context: Context, entry: Entry, present: number): ResourceCheck {
  const { list, name, draDriver } = entry;
  const byValue = check(entry, present);
  const devices = present > 0 || !byValue.unmet ? undefined : draDevicesFor(context, name, draDriver);
  if (devices === "pending") return { ...byValue, present: undefined, unmet: undefined, restsOnSlices: true };
  if (!devices) return byValue;
  // A class alone does not say how its devices compare with the plugin's, so any will do.
  const counted = check({ ...entry, list: "draDrivers", count: draDriver === undefined ? 0 : entry.count }, devices);
  return { ...counted, list, restsOnSlices: true };
}

/** A name that may be one which restock itself keeps absent for now. */
function withholdableCheck(context: Context, node: Node, entry: Entry): ResourceCheck {
  const { name } = entry;
  const judged = nameCheck(context, entry, node.allocatable.get(name) ?? 0);
  const why = judged.unmet && whyWithheld(context, name);
  if (!why) return judged;
  if (why === "pods-unseen") return { ...judged, unmet: undefined, present: undefined };
  const [count, used] = [
    context.ownership.advertised.get(name)?.entry.count ?? 0,
    inUse(context.pods.items ?? [], name),
  ];
  const message = `${name} goes down to ${formatAmount(name, count)} as pods finish; they hold ${formatAmount(name, used)}, and until then it is removed from the node so that Pending pods cannot take it`;
  return { ...judged, unmet: { resource: name, reason: "Shrinking", message } };
}

function advertiseCheck(context: Context, node: Node, entry: Entry, policy: string): ResourceCheck {
  const { name } = entry;
  const [winner, holder] = [context.ownership.advertised.get(name), context.ownership.holderOf(name)];
  const judged = withholdableCheck(context, node, winner?.entry ?? (holder ? { ...entry, count: 1 } : entry));
  if (!holder || winner?.claim.policy === policy) return judged;
  const message = `${name} is not advertised by this policy: ${describeHolder(holder)}`;
  return { ...judged, conflict: { resource: name, reason: "Conflict", message } };
}

/** A kubelet counts a plugin's unhealthy devices in capacity, and leaves them out of allocatable. */
function withAllHealthy(judged: ResourceCheck, node: Node, members: readonly string[]): ResourceCheck {
  // Where DRA serves the name, its capacity is what a departed plugin left behind.
  if (judged.restsOnSlices || judged.wanted === undefined) return judged;
  const counts = members
    .toSorted()
    .map((name) => ({ name, all: node.capacity.get(name) ?? 0, healthy: node.allocatable.get(name) ?? 0 }));
  const wanted = Math.max(
    judged.wanted,
    counts.reduce((sum, { all }) => sum + all, 0),
  );
  const short = counts.filter(({ all, healthy }) => healthy !== all);
  const [first] = short;
  if (!first) return { ...judged, wanted };
  const message = someOf(
    short.map(({ name, all, healthy }) =>
      mayHaveStandInCapacity(node, name)
        ? `${name}: no device is healthy`
        : `${name}: ${formatAmount(name, healthy)} of ${formatAmount(name, all)} healthy`,
    ),
    5,
    "; ",
  );
  return { ...judged, wanted, unmet: { resource: first.name, reason: "ResourceMissing", message } };
}

/** A count that may be the stand-in's meets nothing, and is not quoted. */
function unlessStandingIn({ ownership }: Context, node: Node, judged: ResourceCheck): ResourceCheck {
  const { name, wanted, present, restsOnSlices } = judged;
  const mayBeAPlugins = !restsOnSlices && !isNativeName(name) && !ownership.advertised.has(name);
  if (!isStandingIn(node) || !mayBeAPlugins || !wanted || !present) return judged;
  return { ...judged, unmet: { resource: name, reason: "ResourceMissing", message: describeStandingIn(name) } };
}

function pluginCheck(context: Context, node: Node, entry: Entry): ResourceCheck {
  const members = context.ownership.membersOf(entry.name);
  const present = members.reduce((sum, name) => sum + (node.allocatable.get(name) ?? 0), 0);
  const judged = nameCheck(context, entry, present);
  return unlessStandingIn(context, node, entry.allHealthy ? withAllHealthy(judged, node, members) : judged);
}

/** With no minimum, each name is held to what the node had. */
function pluginChecks(context: Context, { node, counts }: Counted, entry: Entry, claim: Claim): ResourceCheck[] {
  const { list, name, learns, allHealthy } = entry;
  const heldTo = (own: Entry, count: number, isAcceptable: boolean): ResourceCheck => {
    const judged = pluginCheck(context, node, { ...own, count });
    const { unmet, present = 0 } = judged;
    if (!unmet || !isAcceptable || present >= count || judged.restsOnSlices || isStandingIn(node)) return judged;
    const message = `${unmet.message}; if the node is meant to have less than before, run restock release ${node.name}`;
    return { ...judged, unmet: { ...unmet, message } };
  };
  const known = learns ? counts.filter((each) => covers(name, each.name)) : [];
  const whole = () => pluginCheck(context, node, withLargestMinimum(context, entry));
  // An exact name needs 1 whatever is accepted.
  if (!isPattern(name)) return [known[0] ? heldTo(entry, known[0].count, !!node.allocatable.get(name)) : whole()];

  const plugins = (claim.resources ?? []).filter((each) => each.list === list);
  const isItsOwn = (member: string) =>
    plugins.every((each) => each.name !== member) && plugins.find((each) => covers(each.name, member)) === entry;
  const members = known
    .filter((each) => isItsOwn(each.name))
    .map((each) => ({ ...heldTo({ list, name: each.name }, each.count, true), pattern: name }));
  if (name !== EVERY_PLUGIN || !learns || allHealthy) return [whole(), ...members];
  // Only its pods tell what a recreated Node should have, and a gate that has opened stays open.
  const awaitsPods = context.pods.freshness === "listing" && isYoung(node, context.now) && hasGate(context, claim);
  return awaitsPods ? [{ list, name, wanted: 0, present: undefined, unmet: undefined }, ...members] : members;
}

const hasGate = ({ claims }: Context, claim: Claim): boolean =>
  claims.active.some((each) => each === claim && each.source.spec.gate);

function driverCheck({ node, devices: { slices, taintRules } }: Context, entry: Entry): ResourceCheck {
  const { list, name, count } = entry;
  if (typeof slices !== "string")
    return { ...check(entry, countDevices(slices, node, name, taintRules)), restsOnSlices: true };
  const unmet: Problem = { resource: name, reason: "DRAUnavailable", message: `${name}: ${DRA_UNAVAILABLE}` };
  return { list, name, wanted: count, present: undefined, unmet: slices === "pending" ? undefined : unmet };
}

function conditionCheck(context: Context, { list, name, status = "True" }: Entry): ResourceCheck {
  const found = own(context.node.otherConditions, name);
  const isMet = found === status && staleConditionsOf(context).every((stale) => stale.name !== name);
  const message =
    found === status
      ? `${name}: the condition is from before the boot, and has not been updated since`
      : `${name}: the condition is ${clip(found ?? "absent", 64)}, and must be ${status}`;
  return {
    list,
    name,
    wanted: 1,
    present: isMet ? 1 : 0,
    unmet: isMet ? undefined : { resource: name, reason: "ConditionNotMet", message },
    statuses: { wanted: status, present: found },
  };
}

type Counted = Pick<Values, "node" | "counts">;

export const resourceChecksOf = (context: Context, values: Counted, claim: Claim): ResourceCheck[] =>
  (claim.resources ?? []).flatMap((entry) => {
    const { node } = values;
    switch (entry.list) {
      case "advertise":
        return advertiseCheck(context, node, entry, claim.policy);
      case "devicePlugins":
        return pluginChecks(context, values, entry, claim);
      case "waitFor":
        return unlessStandingIn(context, node, withholdableCheck(context, node, withLargestMinimum(context, entry)));
      case "draDrivers":
        return driverCheck(context, withLargestMinimum(context, entry));
      default:
        return conditionCheck(context, entry);
    }
  });

/** A node condition outlasts a reboot. One whose writer refreshes it counts again only once its heartbeat has moved. */
export function staleConditionsOf({ node, record, claims, rebooted }: Context): ReadinessPart["staleConditions"] {
  if (!rebooted)
    return record.staleConditions.filter(({ name, heartbeat }) => own(node.heartbeats, name) === heartbeat);
  const awaited = claims.served.flatMap(({ resources = [] }) =>
    resources.filter(({ list }) => list === "nodeConditions"),
  );
  return sortedSet(awaited.map(({ name }) => name)).flatMap((name) => {
    const heartbeat = own(node.heartbeats, name);
    return heartbeat === undefined ? [] : { name, heartbeat };
  });
}

/** Whether this is the one kind of heartbeat that a plan waits for. */
export const isAwaitedHeartbeat = (before: Node, after: Node): boolean =>
  before.heartbeats !== after.heartbeats &&
  readRecord(after).staleConditions.some(({ name, heartbeat }) => own(after.heartbeats, name) !== heartbeat);

/** A claim's checks, summed up. */
export interface Readiness {
  readonly claim: ServedClaim;
  readonly checks: readonly ResourceCheck[];
  readonly unmet: readonly Problem[];
  /** Its ResourceSlices or pods have not been listed, so `unmet` may be short. */
  readonly pending: boolean;
}

export const readinessOf = (context: Context, values: Values): Readiness[] =>
  context.claims.served.map((claim) => {
    const checks = resourceChecksOf(context, values, claim);
    return {
      claim,
      checks,
      unmet: claim.resources ? checks.flatMap(({ unmet }) => unmet ?? []) : [unrecorded(claim.policy)],
      pending: checks.some(({ present, unmet }) => present === undefined && !unmet),
    };
  });

const condition = (status: string, reason: string, message: string): Effects => ({
  conditions: [{ type: RESOURCES_READY, status, reason, message: clip(message, 2048) } satisfies Condition],
});

const ALL_THERE = condition("True", "ResourcesPresent", "All declared resources are allocatable");

/** Sums the claims up in `ExtendedResourcesReady`. Releasing ones count only on a node that has no other. */
export function readyCondition({ claims }: Context, values: PlannedValues, readiness: readonly Readiness[]): Effects {
  if (readiness.length === 0) return claims.frozen.length > 0 ? {} : { droppedConditions: [RESOURCES_READY] };
  const hasLeft = claims.active.length === 0;
  const counted = readiness.filter(({ claim }) => hasLeft || claim.phase === "active");
  const unmet = sortedSet(counted.flatMap((each) => each.unmet.map(({ message }) => message)));
  // Until the slices or pods are listed the condition stays as it is, unless this very plan takes a value away.
  if (counted.some(({ pending }) => pending) && (values.changes.length === 0 || unmet.length === 0)) return {};
  if (unmet.length === 0) return ALL_THERE;
  // The node may have been moved on purpose, so what it lacks is not called a fault.
  return hasLeft
    ? condition("Unknown", "ReleasePending", `No policy selects the node any more. ${someOf(unmet, 10, "; ")}`)
    : condition("False", "ResourcesMissing", someOf(unmet, 10, "; "));
}
