import type { Policy, ValidPolicy } from "../api/policy.ts";
import type { Refusal } from "../kubelet/refusal.ts";
import type { Slice } from "../model/dra.ts";
import type { Condition, Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import type { Taint } from "../model/taint.ts";

export interface PlanInput {
  readonly node: Node;
  /** The node's pods. `pending`: not listed yet. `off`: not watched at all. */
  readonly pods: readonly Pod[] | "pending" | "off";
  readonly devices: {
    /** The extended names that DeviceClasses serve. */
    readonly served: ReadonlySet<string>;
    readonly slices: readonly Slice[] | "pending" | "unavailable";
  };
  /** All policies, whichever nodes they select. */
  readonly policies: readonly Policy[];
  readonly now: number;
  /** Names to leave alone for now, because another writer keeps undoing restock's value. */
  readonly held?: ReadonlySet<string>;
}

export const ACTIONS = ["restore", "withdraw", "strip", "prune"] as const;
export type Action = (typeof ACTIONS)[number];

export interface Value {
  readonly capacity: number | undefined;
  readonly allocatable: number | undefined;
}

export interface Change {
  readonly action: Action;
  readonly resource: string;
  /** The name or pattern under which a policy declares it. */
  readonly declared: string;
  readonly from: Value;
  /** For capacity and allocatable alike; undefined deletes both. */
  readonly to: number | undefined;
  readonly cause: string;
}

export interface TaintChange {
  readonly action: "add" | "lift";
  readonly key: string;
  readonly cause: string;
}

/** The most serious first: a policy's status has room for only some of its problems. */
export const REASONS = [
  "InvalidPolicy",
  "InvalidExpression",
  "DRAUnavailable",
  "GateTimedOut",
  "Contested",
  "InvalidValue",
  "WriteFailed",
  "MissingLabel",
  "MissingInput",
  "ResourceMissing",
  "DevicesMissing",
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

/** How one node stands with one policy. */
export interface PolicyResult {
  readonly policy: ValidPolicy;
  /** `pending`: a cache it depends on has not synced. `released`: a `dryRun` policy no longer selects the node. */
  readonly state: "ready" | "waiting" | "down" | "pending" | "released";
  /** New or rebooted within the timeout, so it does not yet count against the policy's Ready. */
  readonly inGracePeriod: boolean;
  readonly wouldChange: boolean;
  readonly problems: readonly Problem[];
  readonly gate?: {
    readonly key: string;
    readonly closed: boolean;
    readonly held: boolean;
    readonly timesOutAt: number | undefined;
  };
}

export interface PlannedEvent {
  /** The pod it is about; otherwise it is about the node. */
  readonly pod?: Pod;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly note: string;
}

/** The difference between a node and what it should be. */
export interface Writes {
  readonly changes: readonly Change[];
  /** null deletes. */
  readonly annotations: Readonly<Record<string, string | null>>;
  readonly conditions: readonly Condition[];
  readonly droppedConditions: readonly string[];
  readonly taintChanges: readonly TaintChange[];
  /** The whole list after `taintChanges`. */
  readonly taints: readonly Taint[];
}

export interface Plan extends Writes {
  /** To send once the status patch has landed, which makes each of them happen once. */
  readonly events: readonly PlannedEvent[];
  /** How long each gate that this plan opens was closed, in milliseconds. */
  readonly gateWaits: readonly number[];
  readonly results: readonly PolicyResult[];
  readonly atRisk: readonly Refusal[];
  /** A gate opens because of ResourceSlices, so they must not come from a cache. */
  readonly needsFreshSlices: boolean;
  /** When time alone could change the plan. */
  readonly wakeAt: number | undefined;
}
