// The default minimum: how many of each plugin's devices a node had before its boot.

import { covers } from "../../model/names.ts";
import { isUp, type Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { isStandingIn } from "../../model/stand-in.ts";
import { startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import { isExact, type Match } from "../claims/ownership.ts";
import { acceptedCountOf } from "../claims/release.ts";
import type { Effects, PlannedEvent } from "../effects.ts";
import type { Count } from "../record/schema.ts";
import { type Change, isPositive, valueOn } from "./change.ts";

const LOWER_AFTER_MS = 600_000;
const FORGET_AFTER_MS = 3_600_000;

/** A minimum that any policy gives for a name replaces what the node had. */
export const hasGivenMinimum = (name: string, matches: readonly Match[]): boolean =>
  matches.some(({ claim: { resources = [] } }) =>
    resources.some((entry) => entry.list === "devicePlugins" && !entry.learns && covers(entry.name, name)),
  );

interface Step {
  readonly count?: Count | undefined;
  readonly wakeAt?: number;
  readonly event?: PlannedEvent;
}

function nextCount(context: Context, node: Node, name: string, matches: readonly Match[], stored?: Count): Step {
  const { pods, now } = context;
  const present = node.allocatable.get(name) ?? 0;
  const unchanged = { count: stored && { name, count: stored.count, owed: stored.owed } };
  if (!isUp(node) || isStandingIn(node)) return unchanged;
  if (present > 0 && present >= (stored?.count ?? 0)) return { count: { name, count: present } };
  if (!stored || stored.owed) return unchanged;

  // Plugins die at a shutdown, so a 0 lowers nothing. Only a pattern lets go of a name that has stopped for good.
  if (present === 0 && (isExact(matches) || isPositive(valueOn(node, name)))) return unchanged;
  const since = startedOrNow(stored.fell?.to === present ? stored.fell.since : undefined, now);
  const wakeAt = since + (present > 0 ? LOWER_AFTER_MS : FORGET_AFTER_MS);
  const waiting = { count: { ...stored, fell: { to: present, since } }, wakeAt };
  if (now < wakeAt) return waiting;
  if (present > 0) return { count: { name, count: present } };
  if (pods.freshness !== "off" && (pods.freshness !== "current" || isRequested(pods.items, name))) return waiting;
  const note = `${name} has been 0/0 for an hour, and no pod on the node requests it, so restock no longer waits for it`;
  return { event: { type: "Warning", reason: "ResourceForgotten", note } };
}

/** `node` has its stale values stripped. `names` are the plugins' names on its record, so they are within its budget. */
export function learnCounts(
  context: Context,
  node: Node,
  names: readonly string[],
  changes: readonly Change[],
): Effects & { readonly counts: readonly Count[] } {
  const { record, ownership, rebooted } = context;
  const steps = names.map((name): Step => {
    const matches = ownership.plugins.get(name);
    const recorded = record.counts.find((each) => each.name === name);
    const stored: Count | undefined = recorded && rebooted ? { name, count: recorded.count, owed: true } : recorded;
    // It is a frozen policy's.
    if (!matches) return { count: stored };
    if (hasGivenMinimum(name, matches)) return {};
    const accepted = acceptedCountOf(node, name);
    if (accepted !== undefined && accepted < (stored?.count ?? 0))
      return nextCount(context, node, name, matches, accepted > 0 ? { name, count: accepted, owed: true } : undefined);
    // A recreated Node has no past, but its pods show that it had this.
    const isZeroedForPods = changes.some(({ resource, cause }) => resource === name && cause.kind === "new-node");
    if (isZeroedForPods && !isExact(matches)) return { count: { name, count: 1, owed: true } };
    return nextCount(context, node, name, matches, stored);
  });
  return {
    counts: steps.flatMap(({ count }) => count ?? []),
    events: steps.flatMap(({ event }) => event ?? []),
    wakes: steps.flatMap(({ wakeAt }) => wakeAt ?? []),
  };
}
