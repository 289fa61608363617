import { DEFAULT_TIMEOUT_SECONDS } from "../../api/schema.ts";
import { isDown, type Node } from "../../model/node.ts";
import { describeChange } from "../change.ts";
import type { Readiness } from "../state/readiness.ts";
import type { GateRecord } from "../state/record.ts";
import type { PolicyResult, Problem, TaintChange, Writes } from "../types.ts";
import { isClosed, timeoutMessage, timesOutAt } from "./gate.ts";

export interface Judged {
  readonly verdict: PolicyResult;
  /** When the excuse or the gate's time runs out. */
  readonly wakes: readonly number[];
}

export function judge(
  node: Node,
  readiness: Readiness,
  {
    gate,
    shrinking,
    bootedAt,
    now,
  }: { gate: GateRecord | undefined; shrinking: readonly Problem[]; bootedAt: number | undefined; now: number },
): Judged {
  const { policy, unmet, conflicts, pending } = readiness;
  const spec = policy.spec.gate;
  const state = isDown(node) ? "down" : pending ? "pending" : unmet.length > 0 ? "waiting" : "ready";
  const timedOut = gate?.phase === "held" || gate?.phase === "expired";
  const timeout: Problem[] =
    spec && timedOut
      ? [{ resource: spec.taintKey, reason: "GateTimedOut", message: timeoutMessage(readiness, spec) }]
      : [];
  const startedAt = Math.max(node.createdAt, bootedAt ?? 0, gate?.since ?? 0);
  const graceEndsAt = startedAt + (spec?.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000;
  const deadline = spec && timesOutAt(gate, spec);
  return {
    verdict: {
      policy,
      state,
      inGracePeriod: now < graceEndsAt && !timedOut,
      wouldChange: false,
      problems: state === "down" ? [] : [...timeout, ...unmet, ...shrinking, ...conflicts],
      gate: spec && { key: spec.taintKey, closed: isClosed(gate), held: gate?.phase === "held", timesOutAt: deadline },
    },
    wakes: state === "waiting" ? [graceEndsAt, deadline ?? graceEndsAt] : [],
  };
}

export const describeTaintChange = ({ action, key, cause }: TaintChange): string =>
  `${action} the taint ${key}:NoSchedule (${cause})`;

/** The verdict where the writes that it counted on are not made: the node is paused, or the policy is in `dryRun`. */
export function withheld(
  verdict: PolicyResult,
  { changes, taintChanges }: Pick<Writes, "changes" | "taintChanges">,
  reason: "Paused" | "WouldChange",
): PolicyResult {
  const prefix = reason === "Paused" ? "the node is paused, so restock does not" : "would";
  const problems: Problem[] = [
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
  ];
  return {
    ...verdict,
    state: verdict.state === "ready" && changes.length > 0 ? "waiting" : verdict.state,
    wouldChange: reason === "WouldChange" && problems.length > 0,
    problems: [...verdict.problems, ...problems],
  };
}
