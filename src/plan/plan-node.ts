import { isValid, selects, withoutDryRun } from "../api/policy.ts";
import { byName } from "../model/collections.ts";
import { conditionOf, isPaused } from "../model/node.ts";
import { earliest } from "../model/time.ts";
import { type Assessment, assessWith } from "./assess.ts";
import { nextBoot } from "./claims/boot.ts";
import { bootedAtOf, type Context, contextOf, unreadableEvents, unreadableProblems } from "./claims/context.ts";
import { claimWakes, toStored } from "./claims/lifecycle.ts";
import { RELEASE_NOW, type ReleasingClaim, releaseEvents } from "./claims/release.ts";
import { allOf, type PlannedEvent } from "./effects.ts";
import type { Gates } from "./gate.ts";
import { orphanedGateKeys } from "./gate.ts";
import type { PlanInput } from "./input.ts";
import { changedAnnotations, changedConditions, noWrites, type Writes, writesNothing } from "./patch.ts";
import { type RestartRisk, reportRisk } from "./pods/at-risk.ts";
import { type BootCost, reportBoot } from "./pods/boot-cost.ts";
import { type Routine, routineOf } from "./pods/bystander.ts";
import { heldProblems } from "./pods/held.ts";
import { LABELS_IN_USE, type LabelsInUse, labelsInUse } from "./pods/labels-in-use.ts";
import type { PodsWithoutDevice } from "./pods/missing-devices.ts";
import { type PluginRestarts, planPluginRestarts } from "./pods/plugin-restarts.ts";
import { planRecovery, type Recovery } from "./pods/recovery.ts";
import { inDryRun, type PolicyResult, policyResultOf, whilePaused } from "./policy-result.ts";
import { type Protection, protectionOf } from "./protection.ts";
import { type Losses, trackLosses } from "./readiness/losses.ts";
import { readyCondition, staleConditionsOf } from "./readiness/readiness.ts";
import { type Annotations, isSameRecord, recordAnnotations, STATE, stateOf } from "./record/record.ts";
import type { State } from "./record/schema.ts";
import { type PlannedValues, planValues } from "./values/values.ts";

export interface Plan
  extends Writes,
    Pick<Gates, "dueToClose" | "gateWaits" | "needsFreshSlices">,
    Pick<Losses, "losses">,
    Pick<PodsWithoutDevice, "withoutDevice">,
    Pick<PluginRestarts, "pluginRestarts">,
    Pick<RestartRisk, "atRisk">,
    Pick<LabelsInUse, "unusedLabels"> {
  readonly events: readonly PlannedEvent[];
  readonly results: readonly PolicyResult[];
  readonly protection: Protection;
  readonly bootCost: BootCost | undefined;
  readonly releases: readonly ReleasingClaim[];
  /** The keys of the gate taints that stay on the node, and that no policy will lift. */
  readonly orphanedGates: readonly string[];
  /** The pods that the policies have restock remove, once all is written. */
  readonly recoveries: readonly Recovery[];
  /** It takes something off the node, so the policies must not come from a cache that is behind. */
  readonly needsFreshPolicies: boolean;
  /** It also stands for the node that it leaves. A preview does not, nor the first of two steps. */
  readonly isFinal: boolean;
  /** Undefined unless the node is at rest. */
  readonly routine: Routine | undefined;
  /** When time alone could change the plan. */
  readonly wakeAt: number | undefined;
}

/** The record, from each feature's part of it. */
function nextRecord(
  context: Context,
  parts: Partial<State>,
  values: PlannedValues,
  gates: Gates,
  losses: Losses,
): Annotations {
  const { node, record, claims, isServed } = context;
  const boot = isServed ? nextBoot(record.boot, node.boot) : record.boot;
  const served = claims.served.map((claim) => ({
    ...toStored(claim),
    ...(claim.phase === "active" && values.namesOf(claim)),
    bootSeen: boot,
    gate: gates.gateOf(claim),
    supply: losses.supplyOf(claim),
  }));
  const state = { ...stateOf(record), ...parts, claims: [...served, ...claims.frozen, ...claims.released] };
  // A policy in dryRun causes no write, not even to bring the record up to date.
  return !isServed && state.claims.length > 0 && isSameRecord(state, record) ? {} : recordAnnotations(state, boot);
}

/** Each feature takes the results that it needs as arguments. Only what differs from the node is kept. */
function planClaims(context: Context, values = planValues(context), findings = assessWith(context, values)): Plan {
  const { node, claims, now } = context;
  const { readiness, gates, devices, held, risk } = findings;
  const ready = readyCondition(context, values, readiness);
  const losses = trackLosses(context, values, readiness);
  const recovery = planRecovery(context, values, devices.withoutDevice);
  const after = { ...values.node, taints: gates.taints };
  const restarts = planPluginRestarts(context, after, gates);
  const safety = reportRisk(context, risk);
  const boot = reportBoot(context, values, readiness, devices);
  const labels = labelsInUse(context);
  const notices = {
    problems: heldProblems(context, held),
    events: releaseEvents(claims.releasing, context.record.claims),
  };

  const effects = allOf([values, ready, gates, losses, devices, notices, recovery, restarts, safety, labels, boot]);
  const judged = readiness.flatMap((each) =>
    each.claim.phase === "active" ? policyResultOf(context, each.claim, each, gates, effects.problems, after) : [],
  );
  const results = judged.map(({ result }) => result);
  const parts = {
    ...values.part,
    ...devices.part,
    ...restarts.part,
    ...boot.part,
    ...(context.isServed && {
      bootedAt: bootedAtOf(context),
      staleConditions: staleConditionsOf(context),
    }),
    warned: safety.warned,
    labelsListedAt: labels.listedAt,
  };
  const annotations = changedAnnotations(node, {
    ...nextRecord(context, parts, values, gates, losses),
    [LABELS_IN_USE]: labels.entries.join(",") || undefined,
    [RELEASE_NOW]: undefined,
  });
  const wakes = [...effects.wakes, ...judged.map(({ wakeAt }) => wakeAt)];
  const writes: Writes = {
    changes: values.changes,
    annotations,
    conditions: changedConditions(node, effects.conditions, now),
    droppedConditions: effects.droppedConditions.filter((type) => conditionOf(node, type)),
    taintChanges: gates.taintChanges,
    taints: gates.taints,
  };
  return {
    ...writes,
    routine: writesNothing(writes) ? routineOf(context, devices.missing) : undefined,
    events: [...effects.events, ...(STATE in annotations ? unreadableEvents(context) : [])],
    results,
    releases: claims.releasing,
    orphanedGates: orphanedGateKeys(isPaused(node) ? node : after, context.policies),
    dueToClose: gates.dueToClose,
    gateWaits: gates.gateWaits,
    losses: losses.losses,
    bootCost: boot.bootCost,
    protection: protectionOf(context),
    withoutDevice: context.isServed ? devices.withoutDevice : [],
    recoveries: [...recovery.recoveries, ...restarts.recoveries],
    pluginRestarts: restarts.pluginRestarts,
    atRisk: context.isServed ? risk.atRisk : [],
    unusedLabels: labels.unusedLabels,
    needsFreshSlices: gates.needsFreshSlices,
    needsFreshPolicies:
      values.changes.some(({ action }) => action === "withdraw" || action === "prune") ||
      Object.entries(annotations).some(([key, value]) => value === null && key !== LABELS_IN_USE) ||
      gates.taintChanges.some(({ action, key }) => action === "lift" && !results.some(({ gate }) => gate?.key === key)),
    isFinal: gates.dueToClose.length === 0 && !restarts.isFirstStep,
    wakeAt: earliest([...wakes, ...claimWakes(claims)], now),
  };
}

const paused = (context: Context, plan: Plan): Plan => ({
  ...plan,
  ...noWrites(context.node),
  events: [],
  gateWaits: [],
  dueToClose: [],
  losses: [],
  bootCost: undefined,
  recoveries: [],
  needsFreshSlices: false,
  needsFreshPolicies: false,
  results: plan.results.map((result) => whilePaused(context, result, plan)),
});

/** Adds what the policies in `dryRun` would do, and holds back the writes to a paused node. */
function completed(context: Context, real: Plan): Plan {
  const { node, policies, claims, now } = context;
  const dryRuns = policies
    .filter(isValid)
    .filter(({ spec }) => spec.dryRun)
    .filter(
      (policy) =>
        selects(policy, node) ||
        claims.frozen.some((claim) => claim.policy === policy.name && claim.phase === "active"),
    )
    .sort(byName);
  const previews = dryRuns.map((policy) => {
    const thawed = policies.map((other) => (other === policy ? withoutDryRun(policy) : other));
    const live = planClaims(contextOf({ ...context, policies: thawed }));
    return { result: inDryRun(context, policy, live, real), wakeAt: live.wakeAt };
  });
  const plan = isPaused(node) ? paused(context, real) : real;
  const unreadable = unreadableProblems(context);
  return {
    ...plan,
    results: [...plan.results, ...previews.map(({ result }) => result)].map((result) =>
      unreadable.length > 0 ? { ...result, problems: [...unreadable, ...result.problems] } : result,
    ),
    routine: previews.length === 0 ? plan.routine : undefined,
    isFinal: plan.isFinal && previews.length === 0,
    wakeAt: earliest([plan.wakeAt, ...previews.map(({ wakeAt }) => wakeAt)], now),
  };
}

/**
 * Everything restock decides about one node. The same input gives the same plan, whatever events were missed.
 * Planning the node that a plan leaves writes nothing.
 */
export function planNode(input: PlanInput): Plan {
  const context = contextOf(input);
  return completed(context, planClaims(context));
}

/** The same plan, for a node that has been assessed already. */
export const planAssessed = ({ context, planned, asPlanned }: Assessment): Plan =>
  completed(context, planClaims(context, planned, asPlanned));
