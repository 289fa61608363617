import type { Sighting, ValidPolicy } from "../api/policy.ts";
import { covers } from "../model/names.ts";
import { isDown, isPaused, type Node } from "../model/node.ts";
import { podId } from "../model/pod.ts";
import type { Context } from "./claims/context.ts";
import type { ActiveClaim } from "./claims/lifecycle.ts";
import type { RolloutSlot } from "./claims/rollout.ts";
import type { PolicyProblem, Problem, Reason } from "./effects.ts";
import { awaitedBy, describeTaintChange, type Gates, hasTimedOut, startsUntil, timesOutAt } from "./gate.ts";
import type { Contest } from "./input.ts";
import type { Writes } from "./patch.ts";
import { describeRestart, type PluginRestarts } from "./pods/plugin-restarts.ts";
import { withCause } from "./readiness/plugin-pod.ts";
import type { Readiness } from "./readiness/readiness.ts";
import { isClosed } from "./record/schema.ts";
import { describeChange } from "./values/change.ts";
import { sightingOf } from "./values/evidence.ts";

/** How one node stands with one policy. */
export interface PolicyResult {
  readonly policy: ValidPolicy;
  /** `pending`: a cache it depends on has not synced. `released`: a `dryRun` policy no longer selects the node. */
  readonly state: "ready" | "waiting" | "down" | "pending" | "released";
  /** New or rebooted within the timeout, so it does not yet count against the policy's Ready. */
  readonly inGracePeriod: boolean;
  readonly wouldChange: boolean;
  readonly problems: readonly Problem[];
  readonly sighting: Sighting;
  /** The changes that wait for this node's turn in a rollout. */
  readonly slots: readonly RolloutSlot[];
  readonly gate?: {
    readonly key: string;
    readonly closed: boolean;
    /** It has timed out, and stays closed. */
    readonly isStuck: boolean;
    /** The node lacks something that the gate waits for. */
    readonly lacks: boolean;
    readonly timesOutAt: number | undefined;
  };
}

export const isOverdue = ({ state, inGracePeriod }: PolicyResult): boolean => state === "waiting" && !inGracePeriod;

/** Whether restock writes this name for the policy. */
const writesName = ({ spec: { advertise = [], devicePlugins = [] } }: ValidPolicy, name: string): boolean =>
  [...advertise, ...devicePlugins].some((entry) => covers(entry.name, name));

function contestedFor(policy: ValidPolicy, { subject }: Contest): Problem[] {
  const problem = (resource: string, what: string): Problem[] => [
    {
      resource,
      reason: "Contested",
      message: `something else keeps overwriting ${what}, so restock now writes less often; the node's managedFields name the writer`,
    },
  ];
  switch (subject.kind) {
    case "resource":
      return writesName(policy, subject.name) ? problem(subject.name, subject.name) : [];
    case "taints":
      return policy.spec.gate ? problem("", "the gate's taint") : [];
    case "record":
      return problem("", "restock's annotations or conditions");
  }
}

function stateOf(node: Node, { pending, unmet }: Readiness): PolicyResult["state"] {
  if (isDown(node)) return "down";
  if (pending) return "pending";
  return unmet.length > 0 ? "waiting" : "ready";
}

/** Sums up what was found for an active claim. `wakeAt` is when its grace period ends, if that matters. */
export function policyResultOf(
  context: Context,
  claim: ActiveClaim,
  readiness: Readiness,
  gates: Gates,
  problems: readonly PolicyProblem[],
  planned: Node,
): { result: PolicyResult; wakeAt: number | undefined } {
  const { node, now, contests = [] } = context;
  const policy = claim.source;
  const spec = policy.spec.gate;
  const gate = gates.gateOf(claim);
  const state = stateOf(node, readiness);
  const found = problems.filter((each) => each.policy === policy.name).map(({ problem }) => problem);
  const isNeverReported = (name: string) =>
    found.some(({ reason, resource }) => reason === "NeverReported" && resource === name);
  const unexplained = readiness.unmet.filter(
    ({ reason, resource }) => reason !== "ResourceMissing" || !isNeverReported(resource),
  );
  const conflicts = readiness.checks.flatMap(({ conflict }) => conflict ?? []);
  const graceEndsAt = startsUntil(context, claim, gates);
  const isPastItsTime = hasTimedOut(gate) || gate?.state === "closed-while-running" || gate?.state === "over-budget";
  const result: PolicyResult = {
    policy,
    state,
    inGracePeriod: now < graceEndsAt && !isPastItsTime,
    wouldChange: false,
    problems: [
      ...contests.flatMap((contest) => contestedFor(policy, contest)),
      ...(state === "down" ? [] : [...unexplained, ...found, ...conflicts]),
    ].map((problem) => withCause(problem, policy, planned, context)),
    sighting: sightingOf(context, policy, planned),
    slots: claim.slots.filter(({ resource }) => context.ownership.advertised.get(resource)?.claim === claim),
    gate: spec && {
      key: spec.taintKey,
      closed: isClosed(gate),
      isStuck: gate?.state === "held",
      lacks: awaitedBy(readiness).length > 0,
      timesOutAt: timesOutAt(gate, spec),
    },
  };
  return { result, wakeAt: state === "waiting" ? graceEndsAt : undefined };
}

// What becomes of that result when the writes that it counted on are not made.

type Changes = Pick<Writes, "changes" | "taintChanges">;
type Outcome = Changes & Pick<PluginRestarts, "pluginRestarts"> & { readonly results: readonly PolicyResult[] };

function unwritten(
  result: PolicyResult,
  { changes, taintChanges }: Changes,
  reason: Reason,
  prefix: string,
): PolicyResult {
  return {
    ...result,
    state: result.state === "ready" && changes.length > 0 ? "waiting" : result.state,
    problems: [
      ...result.problems,
      ...changes.map((change) => ({
        resource: change.resource,
        reason,
        message: `${prefix} change ${describeChange(change)}`,
      })),
      ...taintChanges.map((change) => ({
        resource: change.key,
        reason,
        message: `${prefix} ${describeTaintChange(change)}`,
      })),
    ],
  };
}

const PAUSED_PREFIX = "the node is paused, so restock does not";

/** Each policy answers only for the names and the taint that it declares, or has on record. */
export function whilePaused({ record }: Context, result: PolicyResult, plan: Changes): PolicyResult {
  const { policy } = result;
  const owner = record.claims.find((claim) => claim.policy === policy.name && claim.phase === "active");
  const names = [...(owner?.advertised ?? []), ...(policy.spec.waitFor ?? [])].map(({ name }) => name);
  const changes = plan.changes.filter(({ resource }) => writesName(policy, resource) || names.includes(resource));
  const taintChanges = plan.taintChanges.filter(({ key }) => key === result.gate?.key || key === owner?.gate?.key);
  return unwritten(result, { changes, taintChanges }, "Paused", PAUSED_PREFIX);
}

/** `live` is the plan if this `dryRun` policy alone went live, and `real` what happens anyway. */
export function inDryRun({ node }: Context, policy: ValidPolicy, live: Outcome, real: Changes): PolicyResult {
  const changes = live.changes.filter((a) => !real.changes.some((b) => a.resource === b.resource && a.to === b.to));
  const taintChanges = live.taintChanges.filter(
    (a) => !real.taintChanges.some((b) => a.key === b.key && a.action === b.action),
  );
  const restarts = live.pluginRestarts
    .filter(({ policies }) => policies.some(({ name }) => name === policy.name))
    .map((each) => ({
      resource: each.resource,
      reason: "WouldChange" as const,
      message: `would delete ${podId(each.pod)}: ${describeRestart(each)}`,
    }));
  const found = live.results.find((each) => each.policy.name === policy.name);
  const result: PolicyResult = {
    state: "released",
    inGracePeriod: true,
    sighting: { reported: [], foreign: [] },
    slots: [],
    ...found,
    problems: [...(found?.problems ?? []), ...restarts],
    policy,
    gate: undefined,
    wouldChange: !isPaused(node) && changes.length + taintChanges.length + restarts.length > 0,
  };
  return isPaused(node)
    ? unwritten(result, { changes, taintChanges }, "Paused", PAUSED_PREFIX)
    : unwritten(result, { changes, taintChanges }, "WouldChange", "would");
}

/** For a node whose writes keep failing, so that its policies do not call it ready. */
export function afterFailedWrites(result: PolicyResult, message: string): PolicyResult {
  if (result.policy.spec.dryRun) return result;
  return {
    ...result,
    state: result.state === "down" ? "down" : "waiting",
    inGracePeriod: false,
    problems: [{ resource: "", reason: "WriteFailed", message }, ...result.problems],
  };
}
