// What a node lacks of the names that a policy held when it was put in `dryRun`, or broke. Nothing acts on those.

import { isValid, selects } from "../../../api/policy.ts";
import { covers } from "../../../model/names.ts";
import { type Claim, type Context, type ResourceCheck, resourceChecksOf } from "../../../plan/index.ts";

/** By the record, since the spec may hold a quantity that is only being tried. */
function checksOf(context: Context, claim: Claim, isSelected: boolean): ResourceCheck[] {
  // As under waitFor, which asks only what the node has, and not who writes it.
  const values = claim.advertised.map(({ name, count = 1 }) => ({ list: "waitFor" as const, name, count }));
  const entries = claim.resources ?? claim.plugins.map((name) => ({ list: "devicePlugins" as const, name, count: 1 }));
  const plugins = entries.filter(
    ({ list, name }) => isSelected && list === "devicePlugins" && claim.plugins.some((each) => covers(name, each)),
  );
  return resourceChecksOf(context, context.node, { ...claim, resources: [...values, ...plugins] }).map((check) =>
    check.list === "waitFor" ? { ...check, list: "advertise" } : check,
  );
}

/** Only the checks that are not met. A policy that has never been live on the node holds nothing there. */
export const unmetWhileFrozen = (context: Context): { policy: string; check: ResourceCheck }[] =>
  context.claims.frozen.flatMap((claim) => {
    const policy = context.policies.find(({ name }) => name === claim.policy);
    if (!policy) return [];
    const state = `the policy ${policy.name} is ${isValid(policy) ? "in dryRun" : "broken"}`;
    return checksOf(context, claim, !isValid(policy) || selects(policy, context.node)).flatMap((check) => {
      if (!check.unmet) return [];
      const outcome = check.list === "advertise" ? "nothing repairs it" : "restock does nothing about it";
      const message = `${check.unmet.message}; ${state}, so ${outcome}`;
      return { policy: policy.name, check: { ...check, unmet: { ...check.unmet, message } } };
    });
  });
