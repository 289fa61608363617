import { sortedSet } from "../../model/collections.ts";
import { type Condition, RESOURCES_READY } from "../../model/node.ts";
import { clip, someOf } from "../../model/text.ts";
import type { Context } from "../claims/context.ts";
import type { ServedClaim } from "../claims/lifecycle.ts";
import type { Effects, Problem } from "../effects.ts";
import type { PlannedValues, Values } from "../values/values.ts";
import { type ResourceCheck, resourceChecksOf, unrecorded } from "./checks.ts";

/** A claim's checks, summed up. */
export interface Readiness {
  readonly claim: ServedClaim;
  readonly checks: readonly ResourceCheck[];
  readonly unmet: readonly Problem[];
  /** Its ResourceSlices or pods have not been listed, so `unmet` may be short. */
  readonly pending: boolean;
}

export const readinessOf = (context: Context, { node }: Values): Readiness[] =>
  context.claims.served.map((claim) => {
    const checks = resourceChecksOf(context, node, claim);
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
