import type { ValidPolicy } from "../api/policy.ts";
import { DEFAULT_TIMEOUT_SECONDS } from "../api/schema.ts";
import { covers } from "../model/names.ts";
import { isDown, type Node } from "../model/node.ts";
import type { Contest, Context } from "./context.ts";
import { adding, type Draft, type Step } from "./draft.ts";
import { hasTimedOut, timeoutMessage, timesOutAt } from "./gate/gates.ts";
import { overBudgetMessage } from "./gate/running.ts";
import type { Problem } from "./problem.ts";
import type { Readiness } from "./readiness/checks.ts";
import { isClosed, policyRecordOf } from "./record/schema.ts";
import { isReportedByKubelet } from "./values/evidence.ts";

/** How one node stands with one policy. */
export interface PolicyResult {
  readonly policy: ValidPolicy;
  /** `pending`: a cache it depends on has not synced. `released`: a `dryRun` policy no longer selects the node. */
  readonly state: "ready" | "waiting" | "down" | "pending" | "released";
  /** New or rebooted within the timeout, so it does not yet count against the policy's Ready. */
  readonly inGracePeriod: boolean;
  readonly wouldChange: boolean;
  readonly problems: readonly Problem[];
  /** Its exact plugin names that this node's kubelet reports. */
  readonly reported: readonly string[];
  readonly gate?: {
    readonly key: string;
    readonly closed: boolean;
    readonly held: boolean;
    readonly timesOutAt: number | undefined;
  };
}

export const isOverdue = ({ state, inGracePeriod }: PolicyResult): boolean => state === "waiting" && !inGracePeriod;

/** Whether restock writes this name for the policy. */
export const writesName = ({ spec: { advertise = [], devicePlugins = [] } }: ValidPolicy, name: string): boolean =>
  [...advertise, ...devicePlugins].some((entry) => covers(entry.name, name));

function contestedFor(policy: ValidPolicy, { subject }: Contest): Problem[] {
  const problem = (resource: string, what: string): Problem[] => [
    { resource, reason: "Contested", message: `another writer keeps overwriting ${what}; restock is backing off` },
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

function resultOf(context: Context, draft: Draft, readiness: Readiness) {
  const { node, now, contests = [] } = context;
  const { policy, unmet, conflicts } = readiness;
  const spec = policy.spec.gate;
  const gate = policyRecordOf(draft.state, policy.name)?.gate;
  const state = stateOf(node, readiness);
  const timeout: Problem[] =
    spec && hasTimedOut(gate)
      ? [{ resource: spec.taintKey, reason: "GateTimedOut", message: timeoutMessage(readiness, spec) }]
      : [];
  const budget: Problem[] =
    spec && gate?.running === "over-budget"
      ? [{ resource: spec.taintKey, reason: "GateBudgetExhausted", message: overBudgetMessage(spec) }]
      : [];
  const found = draft.problems.filter((each) => each.policy === policy.name).map(({ problem }) => problem);
  const isNeverReported = (name: string) =>
    found.some(({ reason, resource }) => reason === "NeverReported" && resource === name);
  const unexplained = unmet.filter(
    ({ reason, resource }) => reason !== "ResourceMissing" || !isNeverReported(resource),
  );
  const startedAt = Math.max(node.createdAt, draft.state.bootedAt ?? 0, gate?.since ?? 0);
  const graceEndsAt = startedAt + (spec?.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000;
  const isPastItsTime = gate?.running === "closed" || gate?.running === "over-budget";
  const deadline = spec && timesOutAt(gate, spec);
  const result: PolicyResult = {
    policy,
    state,
    inGracePeriod: now < graceEndsAt && !hasTimedOut(gate) && !isPastItsTime,
    wouldChange: false,
    problems: [
      ...contests.flatMap((contest) => contestedFor(policy, contest)),
      ...(state === "down" ? [] : [...timeout, ...budget, ...unexplained, ...found, ...conflicts]),
    ],
    reported: (policy.spec.devicePlugins ?? [])
      .map(({ name }) => name)
      .filter((name) => isReportedByKubelet(context, name)),
    gate: spec && { key: spec.taintKey, closed: isClosed(gate), held: gate?.phase === "held", timesOutAt: deadline },
  };
  return { result, wakes: state === "waiting" ? [graceEndsAt, deadline ?? graceEndsAt] : [] };
}

/** Sums up, for each live policy, what the steps before found. */
export const policyResult: Step = (context, draft) => {
  const judged = draft.readiness.map((readiness) => resultOf(context, draft, readiness));
  return adding(
    { ...draft, results: judged.map(({ result }) => result) },
    { wakes: judged.flatMap(({ wakes }) => wakes) },
  );
};
