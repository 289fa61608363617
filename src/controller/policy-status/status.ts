import { editsOf } from "../../api/edits.ts";
import { confirmedPluginsOf, isLive, type Policy } from "../../api/policy.ts";
import type { PolicyStatus, StatusCondition } from "../../api/status.ts";
import type { DraNames } from "../../model/dra.ts";
import { clip, plural } from "../../model/text.ts";
import { timestamp } from "../../model/time.ts";
import { describeRollout, rolloutsOf } from "../../plan/index.ts";
import type { PolicySummary } from "./summary.ts";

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
  const confirmedPlugins = confirmedPluginsOf(policy, [...(previous?.confirmedPlugins ?? []), ...summary.reported]);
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
