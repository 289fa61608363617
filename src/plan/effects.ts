// What any feature of the planner can report, beside its own result.

import type { Condition } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";

/** The most serious first: a policy's status has room for only some of its problems. */
export const REASONS = [
  "InvalidPolicy",
  "InvalidExpression",
  "DRAUnavailable",
  "RecoveryForbidden",
  "GateTimedOut",
  "Contested",
  "WrongWriter",
  "InvalidValue",
  "WriteFailed",
  "RecordUnreadable",
  "ReleasePending",
  "GateBudgetExhausted",
  "PodWithoutDevice",
  "PodHeld",
  "Unprotected",
  "NotRecovered",
  "Flapping",
  "MissingLabel",
  "MissingInput",
  "NeverReported",
  "ResourceMissing",
  "DevicesMissing",
  "ConditionNotMet",
  "Paused",
  "Shrinking",
  "Conflict",
  "WouldChange",
] as const;
export type Reason = (typeof REASONS)[number];

export interface Problem {
  readonly resource: string;
  readonly reason: Reason;
  readonly message: string;
  /** What the plugin's pod is doing, where that may be why. */
  readonly cause?: string | undefined;
}

/** As it is printed and stored, with its cause in its message. */
export const describeProblem = ({ resource, reason, message, cause }: Problem): Problem => ({
  resource,
  reason,
  message: cause ? `${message}; ${cause}` : message,
});

export interface PolicyProblem {
  readonly policy: string;
  readonly problem: Problem;
}

export interface PlannedEvent {
  /** The pod it is about; otherwise it is about the node. */
  readonly pod?: Pod;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly note: string;
}

export interface Effects {
  /** The conditions to have. One that is neither here nor dropped stays as it is. */
  readonly conditions?: readonly Condition[];
  readonly droppedConditions?: readonly string[];
  /** To send once the status patch has landed, which makes each of them happen once. */
  readonly events?: readonly PlannedEvent[];
  readonly problems?: readonly PolicyProblem[];
  /** Times at which the plan could change with no other news. */
  readonly wakes?: readonly number[];
}

export function allOf(effects: readonly Effects[]): Required<Effects> {
  const all = <T>(listOf: (each: Effects) => readonly T[] | undefined): T[] => {
    const items: T[] = [];
    for (const each of effects) items.push(...(listOf(each) ?? []));
    return items;
  };
  return {
    conditions: all(({ conditions }) => conditions),
    droppedConditions: all(({ droppedConditions }) => droppedConditions),
    events: all(({ events }) => events),
    problems: all(({ problems }) => problems),
    wakes: all(({ wakes }) => wakes),
  };
}
