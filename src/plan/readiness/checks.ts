// What a policy asks of a node, beside what the node has. The condition, the gate and `restock status` all judge by this.

import type { ValidPolicy } from "../../api/policy.ts";
import type { ConditionEntry } from "../../api/schema.ts";
import { own } from "../../model/collections.ts";
import { isPattern } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { formatAmount, parseAmount } from "../../model/quantity.ts";
import { clip, someOf } from "../../model/text.ts";
import { declaredMinimum, type Resolved } from "../claims/declared.ts";
import { describeHolder } from "../claims/ownership.ts";
import type { Context } from "../context.ts";
import { countDevices, draDevicesFor } from "../dra-devices.ts";
import type { Problem } from "../problem.ts";
import { whyWithheld } from "../values/withholding.ts";

export interface ResourceCheck {
  readonly list: "advertise" | "devicePlugins" | "waitFor" | "draDrivers" | "nodeConditions";
  readonly name: string;
  /** Undefined where it cannot be worked out. */
  readonly wanted: number | undefined;
  readonly present: number | undefined;
  /** Why it is not met. */
  readonly unmet: Problem | undefined;
  /** Set where another writer has the name. That alone leaves nothing unmet. */
  readonly conflict?: Problem | undefined;
  readonly restsOnSlices?: boolean;
  /** For a node condition, which counts as 1 of 1 while it has the wanted status. */
  readonly statuses?: { readonly wanted: string; readonly present: string | undefined };
}

export const DRA_UNAVAILABLE = "the cluster does not serve ResourceSlices, or restock may not list them";

const exactly = (count: number): Resolved => ({ kind: "value", count });

function check(list: ResourceCheck["list"], name: string, minimum: Resolved, present: number): ResourceCheck {
  if (minimum.kind === "waiting") return { list, name, wanted: undefined, present, unmet: minimum.problem };
  const wanted = minimum.count;
  if (present >= wanted) return { list, name, wanted, present, unmet: undefined };
  const isDra = list === "draDrivers";
  const message = `${name}: ${formatAmount(name, present)} of ${formatAmount(name, wanted)} ${isDra ? "devices in ResourceSlices" : "allocatable"}`;
  return {
    list,
    name,
    wanted,
    present,
    unmet: { resource: name, reason: isDra ? "DevicesMissing" : "ResourceMissing", message },
  };
}

/** Of several policies' minimums for one name, the larger holds. */
const largest = (mine: Resolved, all: readonly Resolved[]): Resolved =>
  mine.kind === "waiting"
    ? mine
    : exactly(Math.max(mine.count, ...all.map((other) => (other.kind === "value" ? other.count : 0))));

/** A name on the node. Where that has none of it allocatable, DRA may serve it instead. */
function nameCheck(
  context: Context,
  list: ResourceCheck["list"],
  name: string,
  minimum: Resolved,
  present: number,
  draDriver?: string,
): ResourceCheck {
  const devices = present > 0 ? undefined : draDevicesFor(context, name, draDriver);
  const byValue = check(list, name, minimum, present);
  if (devices === undefined || !byValue.unmet) return byValue;
  if (devices === "pending") return { ...byValue, present: undefined, unmet: undefined, restsOnSlices: true };
  if (devices === 0) return byValue;
  // A class alone does not say how its devices compare with the plugin's, so any will do.
  const counted = check("draDrivers", name, draDriver === undefined ? exactly(0) : minimum, devices);
  return { ...counted, list, restsOnSlices: true };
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
    short.map(
      ({ name, all, healthy }) => `${name}: ${formatAmount(name, healthy)} of ${formatAmount(name, all)} healthy`,
    ),
    5,
    "; ",
  );
  return { ...judged, wanted, unmet: { resource: first.name, reason: "ResourceMissing", message } };
}

function conditionCheck(node: Node, { type, status }: ConditionEntry): ResourceCheck {
  const found = own(node.otherConditions, type);
  const isMet = found === status;
  const message = `${type}: the condition is ${clip(found ?? "absent", 64)}, and must be ${status}`;
  return {
    list: "nodeConditions",
    name: type,
    wanted: 1,
    present: isMet ? 1 : 0,
    unmet: isMet ? undefined : { resource: type, reason: "ConditionNotMet", message },
    statuses: { wanted: status, present: found },
  };
}

export function resourceChecksOf(context: Context, node: Node, policy: ValidPolicy): ResourceCheck[] {
  const { ownership, devices } = context;
  const { advertise = [], devicePlugins = [], waitFor = [], draDrivers = [], nodeConditions = [] } = policy.spec;
  const allocatable = (name: string) => node.allocatable.get(name) ?? 0;
  const minimum = <E extends { name: string }>(
    entry: E,
    listOf: (policy: ValidPolicy) => readonly E[] | undefined,
    read: (entry: E, owner: ValidPolicy) => Resolved,
  ) =>
    largest(
      read(entry, policy),
      ownership.live.flatMap((other) =>
        (listOf(other) ?? []).filter(({ name }) => name === entry.name).map((each) => read(each, other)),
      ),
    );
  /** A name that restock itself withholds is no loss. */
  const unlessWithheld = (judged: ResourceCheck): ResourceCheck => {
    const why = judged.unmet && whyWithheld(context, judged.name);
    return why ? { ...judged, unmet: undefined, present: why === "queue" ? 0 : undefined } : judged;
  };

  return [
    ...advertise.map(({ name }): ResourceCheck => {
      const winner = ownership.advertised.get(name);
      const judged = unlessWithheld(
        nameCheck(context, "advertise", name, winner?.value ?? exactly(1), allocatable(name)),
      );
      const holder = ownership.holderOf(name);
      if (!holder || winner?.policy === policy) return judged;
      const message = `${name} is not advertised by this policy: ${describeHolder(holder)}`;
      return { ...judged, conflict: { resource: name, reason: "Conflict", message } };
    }),
    ...devicePlugins.map((entry) => {
      const { name, draDriver } = entry;
      const wanted = minimum(
        entry,
        ({ spec }) => spec.devicePlugins,
        (each, owner) => declaredMinimum(owner, each, node),
      );
      const members = isPattern(name) ? ownership.namesMatching(name) : [name];
      const present = members.reduce((sum, each) => sum + allocatable(each), 0);
      const judged = nameCheck(context, "devicePlugins", name, wanted, present, draDriver);
      return entry.allHealthy ? withAllHealthy(judged, node, members) : judged;
    }),
    ...waitFor.map((entry) => {
      const wanted = minimum(
        entry,
        ({ spec }) => spec.waitFor,
        (each) => exactly(parseAmount(each.name, each.minimum ?? 1) ?? 0),
      );
      return unlessWithheld(nameCheck(context, "waitFor", entry.name, wanted, allocatable(entry.name)));
    }),
    ...draDrivers.map((entry): ResourceCheck => {
      const { name } = entry;
      const wanted = minimum(
        entry,
        ({ spec }) => spec.draDrivers,
        (each) => exactly(each.minimum),
      );
      if (typeof devices.slices !== "string")
        return { ...check("draDrivers", name, wanted, countDevices(devices.slices, node, name)), restsOnSlices: true };
      const unmet: Problem = { resource: name, reason: "DRAUnavailable", message: `${name}: ${DRA_UNAVAILABLE}` };
      return {
        list: "draDrivers",
        name,
        wanted: entry.minimum,
        present: undefined,
        unmet: devices.slices === "pending" ? undefined : unmet,
      };
    }),
    ...nodeConditions.map((entry) => conditionCheck(node, entry)),
  ];
}

/** A policy's checks on one node, summed up. */
export interface Readiness {
  readonly policy: ValidPolicy;
  readonly unmet: readonly Problem[];
  readonly conflicts: readonly Problem[];
  readonly restsOnSlices: boolean;
  /** Its ResourceSlices or pods have not been listed, so `unmet` may be short. */
  readonly pending: boolean;
}

export function readinessOf(context: Context, node: Node, policy: ValidPolicy): Readiness {
  const checks = resourceChecksOf(context, node, policy);
  return {
    policy,
    unmet: checks.flatMap(({ unmet }) => unmet ?? []),
    conflicts: checks.flatMap(({ conflict }) => conflict ?? []),
    restsOnSlices: checks.some(({ restsOnSlices }) => restsOnSlices),
    pending: checks.some(({ present, unmet }) => present === undefined && !unmet),
  };
}
