import { isPlausible } from "../../model/time.ts";
import type { PlanInput } from "../input.ts";
import { type NodeRecord, readRecord } from "../record/record.ts";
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
