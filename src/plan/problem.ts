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
  "ReleasePending",
  "GateBudgetExhausted",
  "PodWithoutDevice",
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
}

export interface PolicyProblem {
  readonly policy: string;
  readonly problem: Problem;
}
