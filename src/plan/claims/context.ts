import { isPlausible } from "../../model/time.ts";
import type { PlannedEvent, Problem } from "../effects.ts";
import type { PlanInput } from "../input.ts";
import { type NodeRecord, readRecord, STATE, UNKNOWN_POLICY } from "../record/record.ts";
import { type Claims, resolveClaims } from "./lifecycle.ts";
import { type Ownership, ownershipOf } from "./ownership.ts";

/** All that is known of a node before anything is decided. */
export interface Context extends PlanInput {
  readonly record: NodeRecord;
  readonly claims: Claims;
  readonly ownership: Ownership;
  /** Whether restock acts on the node at all. */
  readonly isServed: boolean;
  /** The node has booted since restock last acted on it for one of its claims. */
  readonly rebooted: boolean;
}

export function contextOf(input: PlanInput): Context {
  const record = readRecord(input.node);
  const claims = resolveClaims(input, record);
  return {
    ...input,
    record,
    claims,
    ownership: ownershipOf(input, claims),
    isServed: claims.served.length > 0,
    rebooted: claims.served.some((claim) => claim.rebooted),
  };
}

/** When the node last booted, as far as restock has seen. */
export function bootedAtOf({ record: { bootedAt }, rebooted, now }: Context): number | undefined {
  if (rebooted) return now;
  return bootedAt !== undefined && isPlausible(bootedAt, now) ? bootedAt : undefined;
}

const UNREADABLE = `the annotation ${STATE} could not be read, so restock does not know which policy wrote the node's resources and taints, and keeps them`;

/** For the plan that writes the record anew. */
export const unreadableEvents = ({ record }: Context): PlannedEvent[] =>
  record.isUnreadable ? [{ type: "Warning", reason: "RecordUnreadable", note: UNREADABLE }] : [];

/** For as long as some of what was found is no live policy's. */
export const unreadableProblems = ({ claims }: Context): Problem[] =>
  [...claims.frozen, ...claims.releasing].some(({ policy }) => policy === UNKNOWN_POLICY)
    ? [{ resource: "", reason: "RecordUnreadable", message: UNREADABLE }]
    : [];
