// The only door to the planner. All of it is pure: it does no I/O, and reads no clock.

export { type Assessment, assess } from "./assess.ts";
export { type Context, contextOf } from "./claims/context.ts";
export { brokenExpression } from "./claims/declared.ts";
export { describeHolder, isExact, policiesOf } from "./claims/ownership.ts";
export { describeRelease, RELEASE_NOW, releasedAt, releaseRequestOf } from "./claims/release.ts";
export type { RolloutSlot } from "./claims/rollout.ts";
export { describeRollout, rolloutsOf } from "./claims/rollout.ts";
export { countDevices, hasDraDevices } from "./dra-devices.ts";
export {
  describeProblem,
  type PlannedEvent,
  type PolicyProblem,
  type Problem,
  REASONS,
  type Reason,
} from "./effects.ts";
export {
  budgetOf,
  carries,
  closesAt,
  describeTaintChange,
  orphanedGateKeys,
  startedAt,
  takesBudget,
  timesOutAt,
} from "./gate.ts";
export {
  type Contest,
  type CurrentPods,
  currentPods,
  isBackedOff,
  isSameSubject,
  type PlanInput,
  type Pods,
  type Subject,
} from "./input.ts";
export { changedAnnotations, hasLanded, noWrites, statusPatch, taintPatch, type Writes } from "./patch.ts";
export { type Plan, planAssessed, planNode } from "./plan-node.ts";
export { BOOT_PATIENCE_MS } from "./pods/boot-cost.ts";
export { changesNoPlan } from "./pods/bystander.ts";
export { LABELS_IN_USE, labelsUsedBy } from "./pods/labels-in-use.ts";
export { describeMissingDevice } from "./pods/missing-devices.ts";
export {
  countedRestarts,
  describeRestart,
  type PluginRestart,
  RESTART_WINDOW_MS,
  restartLimit,
} from "./pods/plugin-restarts.ts";
export {
  describeRecovery,
  notRecovered,
  OBSTACLES,
  obstacleToRemoving,
  type Recovery,
  recoverable,
  recoveryEvents,
} from "./pods/recovery.ts";
export { afterFailedWrites, isOverdue, type PolicyResult } from "./policy-result.ts";
export { type Gap, type IsProtected, isProtectedAt, type Protection, protectionOf } from "./protection.ts";
export { pluginPodOf, withCause } from "./readiness/plugin-pod.ts";
export { DRA_UNAVAILABLE, isAwaitedHeartbeat, type ResourceCheck } from "./readiness/readiness.ts";
export { claimsOn, NO_RECORD, readRecord, UNKNOWN_POLICY } from "./record/record.ts";
export { type Claim, isClosed } from "./record/schema.ts";
export { recordedValue } from "./values/advertise.ts";
export {
  type Action,
  type Change,
  changeOf,
  describeChange,
  isExactly,
  isPositive,
  showChange,
  showValue,
  type Value,
  valueOn,
} from "./values/change.ts";
export { hasGivenMinimum } from "./values/counts.ts";
export { isReportedByKubelet, isStrippable, sightingOf } from "./values/evidence.ts";
export { racesKubelet } from "./values/strip.ts";
export { planValues } from "./values/values.ts";
