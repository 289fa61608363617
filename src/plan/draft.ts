// What the steps of a plan hand to each other.

import type { ValidPolicy } from "../api/policy.ts";
import { DEFAULT_RELEASE_SECONDS } from "../api/schema.ts";
import type { Refusal } from "../kubelet/refusal.ts";
import type { Condition, Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import { isNewBoot } from "./claims/boot.ts";
import type { Remembered } from "./claims/remembered.ts";
import type { Context } from "./context.ts";
import { readLabelsInUse, type UnusedLabels } from "./pods/labels-annotation.ts";
import type { MissingDevice } from "./pods/missing-devices.ts";
import type { Recovery } from "./pods/recoverable.ts";
import type { PolicyResult } from "./policy-result.ts";
import type { PolicyProblem } from "./problem.ts";
import type { Readiness } from "./readiness/checks.ts";
import type { Loss } from "./readiness/losses.ts";
import { emptyPolicyRecord, type PolicyRecord, type State } from "./record/schema.ts";
import { type Change, mergeChanges, type TaintChange, withChanges } from "./values/change.ts";

export interface PlannedEvent {
  /** The pod it is about; otherwise it is about the node. */
  readonly pod?: Pod;
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly note: string;
}

export interface Draft {
  /** The node with its values and taints as the steps so far leave them. */
  readonly node: Node;
  /** The record to store. */
  readonly state: State;
  readonly remembered: readonly Remembered[];
  readonly labelsInUse: readonly string[];
  /** For the node's next plan. Undefined until its pods have been seen. */
  readonly unusedLabels: UnusedLabels | undefined;
  readonly changes: readonly Change[];
  readonly taintChanges: readonly TaintChange[];
  /** The conditions to have. One that is neither here nor dropped stays as it is. */
  readonly conditions: readonly Condition[];
  readonly droppedConditions: readonly string[];
  /** To send once the status patch has landed, which makes each of them happen once. */
  readonly events: readonly PlannedEvent[];
  /** Times at which the plan could change with no other news. */
  readonly wakes: readonly number[];
  /** What a step found wrong, for the result of the policy that it names. */
  readonly problems: readonly PolicyProblem[];
  /** One for each live policy. */
  readonly readiness: readonly Readiness[];
  /** How long each gate that opens was closed, in milliseconds. */
  readonly gateWaits: readonly number[];
  /** A gate opens because of ResourceSlices, so they must not come from a cache. */
  readonly needsFreshSlices: boolean;
  /** The policies that would close the running node, if their `maxNodes` has room for it. */
  readonly dueToClose: readonly ValidPolicy[];
  readonly losses: readonly Loss[];
  /** The pods that the policies have restock remove now. */
  readonly recoveries: readonly Recovery[];
  readonly atRisk: readonly Refusal[];
  readonly withoutDevice: readonly MissingDevice[];
  readonly results: readonly PolicyResult[];
}

export type Step = (context: Context, draft: Draft) => Draft;

/** Each live policy begins with an empty record, which the steps fill. All else in the record carries over. */
function firstState({ node, now, record, rebooted, ownership: { live, frozen, isServed } }: Context): State {
  const { advertised: _, plugins: __, boot, ...state } = record;
  if (!isServed) return { ...state, policies: frozen };
  // When the node's boot record moves on, a frozen policy keeps the one it saw, and so still strips when it thaws.
  const kept = isNewBoot(boot, node.boot) ? frozen.map((owner) => ({ ...owner, boot: owner.boot ?? boot })) : frozen;
  const fresh = live.map(({ name, spec }) => ({
    ...emptyPolicyRecord(name),
    releaseAfterSeconds: spec.releaseAfterSeconds === DEFAULT_RELEASE_SECONDS ? undefined : spec.releaseAfterSeconds,
  }));
  return { ...state, policies: [...fresh, ...kept], bootedAt: rebooted ? now : record.bootedAt };
}

export const firstDraft = (context: Context): Draft => ({
  node: context.node,
  state: firstState(context),
  remembered: context.remembered,
  labelsInUse: readLabelsInUse(context.node),
  unusedLabels: context.unusedLabels,
  changes: [],
  taintChanges: [],
  conditions: [],
  droppedConditions: [],
  events: [],
  wakes: [],
  problems: [],
  readiness: [],
  gateWaits: [],
  needsFreshSlices: false,
  dueToClose: [],
  losses: [],
  recoveries: [],
  atRisk: [],
  withoutDevice: [],
  results: [],
});

type Lists = Pick<Draft, "changes" | "conditions" | "droppedConditions" | "events" | "wakes" | "problems">;

/** The draft with more in the lists that several steps add to. */
export function adding(draft: Draft, more: Partial<Lists>): Draft {
  const { changes = [], conditions = [], droppedConditions = [], events = [], wakes = [], problems = [] } = more;
  if (Object.values(more).every((list) => list.length === 0)) return draft;
  return {
    ...draft,
    node: withChanges(draft.node, changes),
    changes: changes.length > 0 ? mergeChanges([...draft.changes, ...changes]) : draft.changes,
    conditions: draft.conditions.concat(conditions),
    droppedConditions: draft.droppedConditions.concat(droppedConditions),
    events: draft.events.concat(events),
    wakes: draft.wakes.concat(wakes),
    problems: draft.problems.concat(problems),
  };
}

export const recording = (draft: Draft, state: Partial<State>): Draft => ({
  ...draft,
  state: { ...draft.state, ...state },
});

/** Edits each live policy's record. A frozen policy's stays exactly as it is. */
export const recordingPerPolicy = (
  { ownership }: Context,
  draft: Draft,
  edit: (owner: PolicyRecord) => Partial<PolicyRecord>,
): Draft =>
  recording(draft, {
    policies: draft.state.policies.map((owner) =>
      owner.lostAt === undefined && ownership.live.some(({ name }) => name === owner.name)
        ? { ...owner, ...edit(owner) }
        : owner,
    ),
  });
