// What a node lacks of the names that a policy held when it was put in `dryRun`, or broke. Nothing acts on those.

import { isValid, type Policy, selects, withoutDryRun } from "../api/policy.ts";
import { covers } from "../model/names.ts";
import { formatAmount } from "../model/quantity.ts";
import { recordedValue } from "../plan/claims/declared.ts";
import { type Context, contextOf } from "../plan/context.ts";
import { type ResourceCheck, resourceChecksOf } from "../plan/readiness/checks.ts";
import type { PolicyRecord } from "../plan/record/schema.ts";

function atLeast({ node }: Context, list: ResourceCheck["list"], name: string, wanted: number): ResourceCheck {
  const present = node.allocatable.get(name) ?? 0;
  const message = `${name}: ${formatAmount(name, present)} of ${formatAmount(name, wanted)} allocatable`;
  const unmet = present < wanted ? { resource: name, reason: "ResourceMissing" as const, message } : undefined;
  return { list, name, wanted, present, unmet };
}

/** By the record, since the spec may hold a quantity that is only being tried. */
const advertisedChecks = (context: Context, owner: PolicyRecord): ResourceCheck[] =>
  owner.advertised.map((name) => {
    const value = recordedValue(owner, name);
    return atLeast(context, "advertise", name, value.kind === "value" ? value.count : 1);
  });

/** The record holds no minimums. Those of a broken policy cannot be read, so the default stands in. */
function pluginChecks(context: Context, owner: PolicyRecord, policy: Policy): ResourceCheck[] {
  if (!isValid(policy)) return owner.plugins.map((name) => atLeast(context, "devicePlugins", name, 1));
  if (!selects(policy, context.node)) return [];
  const live = withoutDryRun(policy);
  const policies = context.policies.map((other) => (other === policy ? live : other));
  return resourceChecksOf(contextOf({ ...context, policies }), context.node, live).filter(
    ({ list, name }) => list === "devicePlugins" && owner.plugins.some((each) => covers(name, each)),
  );
}

/** Only the checks that are not met. A policy that has never been live on the node holds nothing there. */
export const unmetWhileFrozen = (context: Context): { policy: string; check: ResourceCheck }[] =>
  context.ownership.frozen.flatMap((owner) => {
    const policy = context.policies.find(({ name }) => name === owner.name);
    if (!policy) return [];
    const state = `the policy ${policy.name} is ${isValid(policy) ? "in dryRun" : "broken"}`;
    return [...advertisedChecks(context, owner), ...pluginChecks(context, owner, policy)].flatMap((check) => {
      if (!check.unmet) return [];
      const outcome = check.list === "advertise" ? "nothing repairs it" : "restock does nothing about it";
      const message = `${check.unmet.message}; ${state}, so ${outcome}`;
      return { policy: policy.name, check: { ...check, unmet: { ...check.unmet, message } } };
    });
  });
