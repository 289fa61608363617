import { isValid, selects, withoutDryRun } from "../api/policy.ts";
import { byName } from "../model/collections.ts";
import { conditionOf, isPaused } from "../model/node.ts";
import { earliest } from "../model/time.ts";
import { nextBoot } from "./claims/boot.ts";
import { release } from "./claims/lifecycle.ts";
import { RELEASE_NOW, type Release } from "./claims/release.ts";
import { rememberedAnnotation } from "./claims/remembered.ts";
import { type Context, contextOf, type PlanInput } from "./context.ts";
import { type Draft, firstDraft, type Step } from "./draft.ts";
import { gate } from "./gate/gates.ts";
import { changedAnnotations, changedConditions, noWrites, type Writes } from "./patch.ts";
import { LABELS_IN_USE, labelsInUseAnnotation } from "./pods/labels-annotation.ts";
import { labelsInUse } from "./pods/labels-in-use.ts";
import { recovery } from "./pods/recovery.ts";
import { restartSafety } from "./pods/restart-safety.ts";
import { podsWithoutDevice } from "./pods/without-device.ts";
import { policyResult } from "./policy-result.ts";
import { readyCondition } from "./readiness/condition.ts";
import { lossHistory } from "./readiness/losses.ts";
import { policyRecordOf, recordAnnotations, STATE } from "./record/schema.ts";
import { inDryRun, whilePaused } from "./unwritten.ts";
import { advertise } from "./values/advertise.ts";
import { prune } from "./values/prune.ts";
import { strip } from "./values/strip.ts";

/** The only steps that change a value. */
const VALUE_STEPS: readonly Step[] = [advertise, strip, prune];

/** Each step sees the node and its record as the steps before it leave them. */
const STEPS: readonly Step[] = [
  ...VALUE_STEPS,
  release,
  readyCondition,
  gate,
  lossHistory,
  podsWithoutDevice,
  recovery,
  restartSafety,
  labelsInUse,
  policyResult,
];

export interface Plan
  extends Writes,
    Pick<Draft, "events" | "gateWaits" | "results" | "atRisk" | "withoutDevice" | "needsFreshSlices">,
    Pick<Draft, "dueToClose" | "losses" | "recoveries" | "unusedLabels"> {
  readonly releases: readonly Release[];
  /** It takes something off the node, so the policies must not come from a cache that is behind. */
  readonly needsFreshPolicies: boolean;
  /** When time alone could change the plan. */
  readonly wakeAt: number | undefined;
}

const removesSomething = ({ changes, taintChanges, results }: Draft, annotations: Writes["annotations"]): boolean =>
  changes.some(({ action }) => action === "withdraw" || action === "prune") ||
  Object.entries(annotations).some(([key, value]) => value === null && key !== LABELS_IN_USE) ||
  taintChanges.some(({ action, key }) => action === "lift" && !results.some(({ gate }) => gate?.key === key));

const draftOf = (context: Context, steps: readonly Step[]): Draft =>
  steps.reduce((soFar, step) => step(context, soFar), firstDraft(context));

/** The values that a node's plan would change, were the node not paused. */
export const planValues = (input: PlanInput): Plan["changes"] => draftOf(contextOf(input), VALUE_STEPS).changes;

/** Runs the steps for the live policies, and keeps what differs from the node. */
function runSteps(context: Context): Plan {
  const { node, record, ownership, now } = context;
  const draft = draftOf(context, STEPS);
  const { changes, taintChanges, events, gateWaits, results, atRisk, withoutDevice, needsFreshSlices } = draft;
  const boot = ownership.isServed ? nextBoot(record.boot, node.boot) : record.boot;
  const annotations = changedAnnotations(node, {
    ...recordAnnotations(draft.state, boot),
    ...rememberedAnnotation(draft.remembered),
    ...labelsInUseAnnotation(draft.labelsInUse),
    [RELEASE_NOW]: undefined,
  });
  return {
    changes,
    annotations,
    conditions: changedConditions(node, draft.conditions, now),
    droppedConditions: draft.droppedConditions.filter((type) => conditionOf(node, type)),
    taintChanges,
    taints: draft.node.taints,
    events,
    gateWaits,
    results,
    atRisk,
    withoutDevice,
    dueToClose: draft.dueToClose,
    losses: draft.losses,
    recoveries: draft.recoveries,
    unusedLabels: draft.unusedLabels,
    releases: ownership.releases,
    needsFreshSlices,
    needsFreshPolicies: removesSomething(draft, annotations),
    wakeAt: earliest(draft.wakes, now),
  };
}

const paused = (context: Context, plan: Plan): Plan => ({
  ...plan,
  ...noWrites(context.node),
  events: [],
  gateWaits: [],
  dueToClose: [],
  losses: [],
  recoveries: [],
  needsFreshSlices: false,
  needsFreshPolicies: false,
  results: plan.results.map((result) => whilePaused(context, result, plan)),
});

/** What pods add to the record is about to be known. A write of `state` alone waits for that, so that an upgrade takes one. */
function waitsForPods({ isListingPods }: Context, plan: Plan): boolean {
  const { annotations, changes, conditions, droppedConditions, taintChanges, events } = plan;
  const isOnlyState = Object.keys(annotations).every((key) => key === STATE);
  const others = [changes, conditions, droppedConditions, taintChanges, events];
  return isListingPods === true && isOnlyState && others.every(({ length }) => length === 0);
}

/** Everything restock decides about one node. The same input gives the same plan, whatever events were missed. */
export function planNode(input: PlanInput): Plan {
  const context = contextOf(input);
  const { node, policies, record, now } = context;
  const real = runSteps(context);
  const dryRuns = policies
    .filter(isValid)
    .filter((policy) => policy.spec.dryRun && (selects(policy, node) || policyRecordOf(record, policy.name)))
    .sort(byName);
  const previews = dryRuns.map((policy) => {
    const thawed = policies.map((other) => (other === policy ? withoutDryRun(policy) : other));
    const live = runSteps(contextOf({ ...input, policies: thawed }));
    return { result: inDryRun(context, policy, live, real), wakeAt: live.wakeAt };
  });
  const plan = isPaused(node) ? paused(context, real) : real;
  return {
    ...plan,
    annotations: waitsForPods(context, plan) ? {} : plan.annotations,
    results: [...plan.results, ...previews.map(({ result }) => result)],
    wakeAt: earliest([plan.wakeAt, ...previews.map(({ wakeAt }) => wakeAt)], now),
  };
}
