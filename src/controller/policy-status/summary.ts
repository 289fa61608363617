import { editsOf } from "../../api/edits.ts";
import { confirmedPluginsOf, driversNamedBy, isLive, isValid, type Policy, type Sighting } from "../../api/policy.ts";
import { MAX_PROBLEMS, type PolicyStatus, type StatusCondition, type StatusProblem } from "../../api/status.ts";
import { compareText } from "../../model/collections.ts";
import type { DraNames } from "../../model/dra.ts";
import { clip, plural } from "../../model/text.ts";
import { timestamp } from "../../model/time.ts";
import {
  brokenExpression,
  DRA_UNAVAILABLE,
  describeProblem,
  describeRelease,
  describeRollout,
  isOverdue,
  type PolicyResult,
  type Problem,
  REASONS,
  type Reason,
  type RolloutSlot,
  rolloutsOf,
} from "../../plan/index.ts";
import type { Caches } from "../cache/caches.ts";
import type { NodeResult } from "../node/node-result.ts";

export type NodeProblem = StatusProblem & Problem;

/** One policy's results, summed. */
export class PolicySummary {
  ready = 0;
  waiting = 0;
  down = 0;
  /** Judged by an older version of the policy, or before a cache had synced. */
  pending = 0;
  /** Waiting, and past its grace period. */
  overdue = 0;
  gated = 0;
  wouldChange = 0;
  /** No longer selected, and served until their release. They are not among the matched. */
  leaving = 0;
  /** Whether a node is still served a name that the policy has dropped. */
  hasDroppedName = false;
  /** The caches that these counts rest on, and that have not been current for a minute. */
  staleKinds: readonly string[] = [];
  readonly sightings: Sighting[] = [];
  readonly slots: RolloutSlot[] = [];
  readonly reasons = new Map<Reason, number>();
  /** The most serious problem that only a person can repair. */
  blocker: NodeProblem | undefined;
  #problems: NodeProblem[] = [];

  get matched(): number {
    return this.ready + this.waiting + this.down + this.pending;
  }

  get problems(): NodeProblem[] {
    this.#problems = this.#problems.sort(bySeverity).slice(0, MAX_PROBLEMS);
    return this.#problems;
  }

  addProblem(node: string, problem: Problem, blocks: boolean): void {
    const found = { node, ...describeProblem(problem) };
    this.reasons.set(problem.reason, (this.reasons.get(problem.reason) ?? 0) + 1);
    if (blocks && (!this.blocker || bySeverity(found, this.blocker) < 0)) this.blocker = found;
    if (this.#problems.push(found) > MAX_PROBLEMS * 10) this.#problems = this.problems;
  }

  addResult(node: string, result: PolicyResult): void {
    const { state, wouldChange, gate, problems, sighting } = result;
    this.sightings.push(sighting);
    this.slots.push(...result.slots);
    if (state !== "released") this[state]++;
    if (isOverdue(result)) this.overdue++;
    if (wouldChange) this.wouldChange++;
    if (gate?.closed) this.gated++;
    for (const problem of problems) this.addProblem(node, problem, stalls(problem, result));
  }
}

function stalls({ reason, resource }: Problem, { policy, gate }: PolicyResult): boolean {
  if (reason === "GateTimedOut") return gate?.isStuck === true;
  // Under advertise the value is still written. Under devicePlugins the node is left unprotected.
  if (reason === "WrongWriter") return policy.spec.devicePlugins?.some(({ name }) => name === resource) ?? false;
  return BLOCKING.includes(reason);
}

const BLOCKING: readonly Reason[] = ["InvalidExpression", "DRAUnavailable", "Contested", "InvalidValue"];

const bySeverity = (a: NodeProblem, b: NodeProblem): number =>
  REASONS.indexOf(a.reason) - REASONS.indexOf(b.reason) ||
  compareText(a.node, b.node) ||
  compareText(a.resource, b.resource);

/** The problems that a policy has even where it selects no node. */
export function ownProblems(policy: Policy, hasDra: boolean): Problem[] {
  if (!isValid(policy)) return [{ resource: "", reason: "InvalidPolicy", message: policy.error }];
  const drivers = hasDra ? [] : driversNamedBy(policy);
  return [
    ...[...policy.expressions].flatMap(([name, expression]) =>
      expression.kind === "broken" ? brokenExpression(name, expression.why) : [],
    ),
    ...drivers.map(
      (name): Problem => ({ resource: name, reason: "DRAUnavailable", message: `${name}: ${DRA_UNAVAILABLE}` }),
    ),
  ];
}

export function summarize(
  { policies, hasDra, recoveryRights }: Caches,
  nodeResults: ReadonlyMap<string, NodeResult>,
): Map<Policy, PolicySummary> {
  const summaries = new Map<Policy, PolicySummary>();
  const named = new Map<string, PolicySummary>();
  for (const policy of policies.all) {
    const summary = new PolicySummary();
    for (const problem of [...ownProblems(policy, hasDra), ...recoveryRights.problemsOf(policy)])
      summary.addProblem("", problem, true);
    summaries.set(policy, summary);
    named.set(policy.name, summary);
  }
  for (const [node, { results, releases, unrecovered }] of nodeResults) {
    for (const { policy, problem } of unrecovered) named.get(policy)?.addProblem(node, problem, false);
    for (const release of releases) {
      const summary = named.get(release.policy);
      summary?.addProblem(node, { resource: "", reason: "ReleasePending", message: describeRelease(release) }, false);
      if (summary && release.hasLeft) summary.leaving++;
      else if (summary) summary.hasDroppedName = true;
    }
    for (const result of results) {
      const current = summaries.get(result.policy);
      const newer = named.get(result.policy.name);
      if (current) current.addResult(node, result);
      else if (newer) newer.pending++;
    }
  }
  return summaries;
}

type Judgement = Pick<StatusCondition, "status" | "reason" | "message">;

const MAX_MESSAGE = 512;

/** A typo in a selector takes many nodes away. A few that move to another pool must not hold up a GitOps sync. */
const hasLostManyNodes = ({ leaving, matched }: PolicySummary): boolean =>
  leaving > 0 && (matched === 0 || (leaving > 1 && leaving * 10 > matched + leaving));

function readiness(policy: Policy, summary: PolicySummary): Judgement {
  if (summary.staleKinds.length > 0)
    return {
      status: "Unknown",
      reason: "CacheStale",
      message: `restock is getting no updates about ${summary.staleKinds.join(" and ")} from the API server`,
    };
  const { matched, ready, waiting, down, overdue, pending, leaving, wouldChange } = summary;
  if (pending > 0)
    return { status: "False", reason: "Progressing", message: `restock has yet to look at ${plural(pending, "node")}` };
  if (summary.hasDroppedName || hasLostManyNodes(summary))
    return {
      status: "False",
      reason: "ReleasePending",
      message:
        "Nodes have left this policy, or it has dropped a resource; status.problems says what restock will remove, and when",
    };
  const lacking = `${overdue} of ${plural(matched, "node")} lack something that the policy requires; see status.problems`;
  const rollouts = rolloutsOf(summary.slots, matched).map(describeRollout);
  if (rollouts.length > 0)
    return { status: "False", reason: "Progressing", message: [...rollouts, ...(overdue ? [lacking] : [])].join("; ") };
  const status = overdue > 0 ? "False" : "True";
  if (!isLive(policy))
    return { status, reason: "DryRun", message: `Nothing is written; ${plural(wouldChange, "node")} would change` };
  if (overdue > 0) return { status, reason: "NodesWaiting", message: lacking };
  if (matched === 0) return { status, reason: "NoNodesMatched", message: "The selector matches no node" };
  const others = [
    waiting > 0 && `${waiting} starting`,
    down > 0 && `${down} down`,
    leaving > 0 && `${leaving} more leaving the policy`,
  ].filter(Boolean);
  return {
    status,
    reason: "Reconciled",
    message: [`${ready} of ${plural(matched, "node")} ready`, ...others].join(", "),
  };
}

/** A policy's status by the kstatus conventions: `Stalled` is there only while it is true. */
export function policyStatus(
  policy: Policy,
  summary: PolicySummary,
  previous: PolicyStatus | undefined,
  draNames: DraNames,
  now: number,
): PolicyStatus {
  const condition = (type: string, { status, reason, message }: Judgement): StatusCondition => {
    const old = previous?.conditions?.find((each) => each.type === type);
    const lastTransitionTime = old?.status === status ? old.lastTransitionTime : timestamp(now);
    return {
      type,
      status,
      reason,
      message: clip(message, MAX_MESSAGE),
      observedGeneration: policy.generation,
      lastTransitionTime,
    };
  };
  const confirmedPlugins = confirmedPluginsOf(policy, previous?.confirmedPlugins ?? [], summary.sightings);
  const { blocker } = summary;
  const stall = blocker && {
    reason: blocker.reason,
    message: blocker.node ? `${blocker.node}: ${blocker.message}` : blocker.message,
  };
  return {
    observedGeneration: policy.generation,
    matchedNodes: summary.matched,
    readyNodes: summary.ready,
    waitingNodes: summary.waiting,
    downNodes: summary.down,
    wouldChangeNodes: summary.wouldChange,
    confirmedPlugins,
    servedByDra: confirmedPlugins.filter((name) => draNames.has(name)),
    edits: editsOf(policy, previous?.edits, now),
    problems: summary.problems.map((problem) => ({ ...problem, message: clip(problem.message, MAX_MESSAGE) })),
    conditions: stall
      ? [condition("Ready", { ...stall, status: "False" }), condition("Stalled", { ...stall, status: "True" })]
      : [condition("Ready", readiness(policy, summary))],
  };
}
