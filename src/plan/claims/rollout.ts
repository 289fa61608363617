// `rolloutSeconds`: until its turn, a node's claim goes on asking for the value that it had. So the node is kept at that
// value, is ready with it, and is not written to at all.

import { createHash } from "node:crypto";
import { editsOf, startOf } from "../../api/edits.ts";
import type { ValidPolicy } from "../../api/policy.ts";
import { groupBy } from "../../model/collections.ts";
import { MAX_COUNT } from "../../model/quantity.ts";
import { plural } from "../../model/text.ts";
import { timestamp } from "../../model/time.ts";
import type { PlanInput } from "../input.ts";
import type { Claim } from "../record/schema.ts";
import type { Entry } from "./declared.ts";

/** A change of an advertised value that a node waits for. */
export interface RolloutSlot {
  readonly resource: string;
  readonly from: number;
  readonly to: number;
  readonly at: number;
}

/** From 0 to 1. It is the same in every rollout, so the same nodes always go first. */
const placeOf = (nodeName: string): number => createHash("sha256").update(nodeName).digest().readUInt32BE() / 2 ** 32;

/** What the policy last asked of this node, or else what another policy left there. */
function recordedCount(name: string, own: Claim | undefined, all: readonly Claim[]): number | undefined {
  const asked = own?.resources?.find((entry) => entry.list === "advertise" && entry.name === name)?.count;
  if (asked !== undefined && Number.isInteger(asked) && asked <= MAX_COUNT) return asked;
  return all.flatMap(({ advertised }) => advertised).find((each) => each.name === name)?.count;
}

export function slotsOf(
  policy: ValidPolicy,
  entries: readonly Entry[],
  { node, statuses, skipsRolloutOf, now }: PlanInput,
  { own, all }: { readonly own: Claim | undefined; readonly all: readonly Claim[] },
): RolloutSlot[] {
  const { rolloutSeconds } = policy.spec;
  if (!rolloutSeconds || skipsRolloutOf?.includes(policy.name)) return [];
  return entries.flatMap(({ list, name: resource, count: to }) => {
    const from = list === "advertise" ? recordedCount(resource, own, all) : undefined;
    if (from === undefined || to === undefined || from === to) return [];
    const start = startOf(
      editsOf(policy, statuses.get(policy.name)?.edits, now).findLast(({ name }) => name === resource),
    );
    const at = start === undefined ? now : start + Math.floor(placeOf(node.name) * rolloutSeconds * 1000);
    return at > now ? { resource, from, to, at } : [];
  });
}

export const untilTheirSlots = (entries: readonly Entry[], slots: readonly RolloutSlot[]): Entry[] =>
  entries.map((entry) => {
    const slot = entry.list === "advertise" && slots.find(({ resource }) => resource === entry.name);
    return slot ? { ...entry, count: slot.from } : entry;
  });

/** How far a rollout is. The policy's status, `restock status` and `restock plan` all say it this way. */
export interface Rollout {
  readonly resource: string;
  /** The policy's nodes, and those of them that wait for their turn. */
  readonly nodes: number;
  readonly waiting: number;
  readonly endsAt: string;
}

/** `slots` are those of all the policy's `nodes`. */
export const rolloutsOf = (slots: readonly Pick<RolloutSlot, "resource" | "at">[], nodes: number): Rollout[] =>
  [...groupBy(slots, ({ resource }) => resource)].map(([resource, waiting]) => ({
    resource,
    nodes,
    waiting: waiting.length,
    endsAt: timestamp(waiting.reduce((last, { at }) => Math.max(last, at), 0)),
  }));

export const describeRollout = ({ resource, nodes, waiting, endsAt }: Rollout): string =>
  `${resource} is rolling out: ${nodes - waiting} of ${plural(nodes, "node")} done, the last at ${endsAt}`;
