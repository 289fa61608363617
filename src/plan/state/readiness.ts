// What a policy asks of a node, beside what the node has. The condition, the gate and `restock status` all judge by this.

import type { ValidPolicy } from "../../api/policy.ts";
import { countDevices } from "../../model/dra.ts";
import { isPattern } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { formatAmount, parseAmount } from "../../model/quantity.ts";
import type { Context } from "../context.ts";
import type { Problem } from "../problem.ts";
import { declaredMinimum, type Resolved } from "./declared-value.ts";
import { describeHolder } from "./ownership.ts";

export interface ResourceCheck {
  readonly list: "advertise" | "devicePlugins" | "waitFor" | "draDrivers";
  readonly name: string;
  /** Undefined where it cannot be worked out. */
  readonly wanted: number | undefined;
  readonly present: number | undefined;
  /** Why it is not met. */
  readonly unmet: Problem | undefined;
  /** Set where another writer has the name. That alone leaves nothing unmet. */
  readonly conflict?: Problem | undefined;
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

export function resourceChecksOf({ ownership, devices }: Context, node: Node, policy: ValidPolicy): ResourceCheck[] {
  const { advertise = [], devicePlugins = [], waitFor = [], draDrivers = [] } = policy.spec;
  const allocatable = (name: string) => node.allocatable.get(name) ?? 0;
  // For a name that a DeviceClass serves, 0 or absent is healthy.
  const unlessServed = (name: string, minimum: Resolved) => (devices.served.has(name) ? exactly(0) : minimum);
  const minimum = <E extends { name: string }>(
    entry: E,
    listOf: (policy: ValidPolicy) => readonly E[] | undefined,
    read: (entry: E) => Resolved,
  ) =>
    largest(
      read(entry),
      ownership.live.flatMap((other) => (listOf(other) ?? []).filter(({ name }) => name === entry.name).map(read)),
    );

  return [
    ...advertise.map(({ name }): ResourceCheck => {
      const winner = ownership.advertised.get(name);
      const judged = check("advertise", name, unlessServed(name, winner?.value ?? exactly(1)), allocatable(name));
      const holder = ownership.holderOf(name);
      if (!holder || winner?.policy === policy) return judged;
      return {
        ...judged,
        conflict: {
          resource: name,
          reason: "Conflict",
          message: `${name} is not advertised by this policy: ${describeHolder(holder)}`,
        },
      };
    }),
    ...devicePlugins.map((entry) => {
      const { name } = entry;
      const wanted = minimum(
        entry,
        ({ spec }) => spec.devicePlugins,
        (each) => declaredMinimum(each, node),
      );
      const present = (isPattern(name) ? ownership.namesMatching(name) : [name]).reduce(
        (sum, each) => sum + allocatable(each),
        0,
      );
      return check("devicePlugins", name, unlessServed(name, wanted), present);
    }),
    ...waitFor.map((entry) => {
      const wanted = minimum(
        entry,
        ({ spec }) => spec.waitFor,
        (each) => exactly(parseAmount(each.name, each.minimum ?? 1) ?? 0),
      );
      return check("waitFor", entry.name, unlessServed(entry.name, wanted), allocatable(entry.name));
    }),
    ...draDrivers.map((entry): ResourceCheck => {
      const { name } = entry;
      const wanted = minimum(
        entry,
        ({ spec }) => spec.draDrivers,
        (each) => exactly(each.minimum),
      );
      if (typeof devices.slices !== "string")
        return check("draDrivers", name, wanted, countDevices(devices.slices, name));
      const unmet: Problem = { resource: name, reason: "DRAUnavailable", message: `${name}: ${DRA_UNAVAILABLE}` };
      return {
        list: "draDrivers",
        name,
        wanted: entry.minimum,
        present: undefined,
        unmet: devices.slices === "pending" ? undefined : unmet,
      };
    }),
  ];
}

/** A policy's checks on one node, summed up. */
export interface Readiness {
  readonly policy: ValidPolicy;
  readonly unmet: readonly Problem[];
  readonly conflicts: readonly Problem[];
  /** Its ResourceSlices have not been listed, so `unmet` may be short. */
  readonly pending: boolean;
}

export function readinessOf(context: Context, node: Node, policy: ValidPolicy): Readiness {
  const checks = resourceChecksOf(context, node, policy);
  return {
    policy,
    unmet: checks.flatMap(({ unmet }) => unmet ?? []),
    conflicts: checks.flatMap(({ conflict }) => conflict ?? []),
    pending: checks.some(({ present, unmet }) => present === undefined && !unmet),
  };
}
