// One picture of a node: its checks, its gates, and the pods that are at risk, held or without their device. The planner
// writes it into the conditions and the metrics, and the commands print it. It needs no policy to say what it can.

import { isValid, selects } from "../api/policy.ts";
import { covers } from "../model/names.ts";
import { conditionOf, RESTART_SAFE } from "../model/node.ts";
import { type Context, contextOf } from "./claims/context.ts";
import { planGates } from "./gate.ts";
import type { PlanInput } from "./input.ts";
import { judgeOf, restartRiskOf } from "./pods/at-risk.ts";
import { heldPods, podsYetToRestart } from "./pods/held.ts";
import { podsWithoutDevice } from "./pods/missing-devices.ts";
import { type ResourceCheck, readinessOf, resourceChecksOf } from "./readiness/readiness.ts";
import type { Claim } from "./record/schema.ts";
import { planValues, type Values } from "./values/values.ts";

/** The planner passes the values as its writes will leave them. */
export function assessWith(context: Context, values: Values) {
  const readiness = readinessOf(context, values);
  const gates = planGates(context, readiness);
  const devices = podsWithoutDevice(context, values);
  const refusalsAt = judgeOf(context, values, devices.missing);
  const risk = restartRiskOf(context, refusalsAt, gates, devices.withoutDevice);
  return { readiness, gates, devices, held: heldPods(context, values), risk, refusalsAt };
}

/** The node as it is now, which differs from what the planner sees only while a value has yet to be written. */
export function assess(input: PlanInput) {
  const context = contextOf(input);
  const { node, record } = context;
  const values = planValues(context);
  const isSettled = values.changes.length === 0;
  const findings = assessWith(context, isSettled ? values : { node, listed: record, counts: values.counts });
  const { readiness, devices, held, risk, refusalsAt } = findings;
  const live = readiness.filter(({ claim }) => claim.phase === "active");
  return {
    context,
    planned: values,
    /** What the planner would find too, if it has no value to write. */
    asPlanned: isSettled ? findings : undefined,
    checks: [
      ...live.flatMap(({ claim, checks }) => checks.map((check) => ({ policy: claim.policy, check }))),
      ...unmetWhileFrozen(context),
    ],
    withoutDevice: devices.withoutDevice,
    held,
    yetToRestart: podsYetToRestart(context).filter(({ pod }) => held.every((each) => each.pod !== pod)),
    atRisk: risk.atRisk,
    restartSafe: (risk.condition ?? conditionOf(node, RESTART_SAFE))?.status ?? "Unknown",
    refusalsAt,
  };
}

export type Assessment = ReturnType<typeof assess>;

/** By the record, since the spec may hold a quantity that is only being tried. */
function frozenChecksOf(context: Context, claim: Claim, isSelected: boolean): ResourceCheck[] {
  // As under waitFor, which asks only what the node has, and not who writes it.
  const values = claim.advertised.map(({ name, count = 1 }) => ({ list: "waitFor" as const, name, count }));
  const entries = claim.resources ?? claim.plugins.map((name) => ({ list: "devicePlugins" as const, name, count: 1 }));
  const plugins = entries.filter(
    ({ list, name }) => isSelected && list === "devicePlugins" && claim.plugins.some((each) => covers(name, each)),
  );
  return resourceChecksOf(
    context,
    { node: context.node, counts: context.record.counts },
    { ...claim, resources: [...values, ...plugins] },
  ).map((check) => (check.list === "waitFor" ? { ...check, list: "advertise" } : check));
}

/** What a node lacks of the names that a policy had when it was put in `dryRun`, or broke. Nothing acts on those. */
const unmetWhileFrozen = (context: Context): { policy: string; check: ResourceCheck }[] =>
  context.claims.frozen.flatMap((claim) => {
    const policy = context.policies.find(({ name }) => name === claim.policy);
    if (!policy) return [];
    const state = `the policy ${policy.name} is ${isValid(policy) ? "in dryRun" : "broken"}`;
    return frozenChecksOf(context, claim, !isValid(policy) || selects(policy, context.node)).flatMap((check) => {
      if (!check.unmet) return [];
      const outcome = check.list === "advertise" ? "nothing repairs it" : "restock does nothing about it";
      const message = `${check.unmet.message}; ${state}, so ${outcome}`;
      return { policy: policy.name, check: { ...check, unmet: { ...check.unmet, message } } };
    });
  });
