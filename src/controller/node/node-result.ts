import { isDeepStrictEqual } from "node:util";
import type { ValidPolicy } from "../../api/policy.ts";
import { interner, memoized } from "../../model/memo.ts";
import {
  describeRelease,
  type IsProtected,
  isProtectedAt,
  type Plan,
  type PolicyProblem,
  type PolicyResult,
} from "../../plan/index.ts";

/** What is kept of a node's last plan, with the pods whose removal has been refused or put off. */
export interface NodeResult
  extends Pick<Plan, "results" | "atRisk" | "releases" | "orphanedGates" | "unusedLabels" | "routine"> {
  readonly unrecovered: readonly PolicyProblem[];
  /** Undefined for a node with no devices. */
  readonly isProtected: IsProtected | undefined;
}

const NONE: readonly never[] = [];
const orNone = <T>(items: readonly T[]): readonly T[] => (items.length > 0 ? items : NONE);
const sharedProtection = interner<IsProtected>();
const sharedResults = new WeakMap<ValidPolicy, (result: PolicyResult) => PolicyResult>();

/** The nodes of a pool mostly stand the same with a policy, and then share one result. */
function shared(result: PolicyResult): PolicyResult {
  const keyOf = (each: PolicyResult) => JSON.stringify({ ...each, policy: undefined });
  const share = sharedResults.get(result.policy) ?? memoized(keyOf, (each) => each, 256);
  sharedResults.set(result.policy, share);
  return share(result);
}

export function nodeResultOf(plan: Plan, unrecovered: readonly PolicyProblem[] = []): NodeResult {
  return {
    results: plan.results.map(shared),
    atRisk: orNone(plan.atRisk),
    releases: orNone(plan.releases),
    orphanedGates: orNone(plan.orphanedGates),
    unusedLabels: plan.unusedLabels,
    routine: plan.routine,
    unrecovered: orNone(unrecovered),
    isProtected: plan.protection.devices.length > 0 ? sharedProtection(isProtectedAt(plan.protection)) : undefined,
  };
}

export const isShrinking = (nodeResult: NodeResult | undefined): boolean =>
  nodeResult?.results.some(({ problems }) => problems.some(({ reason }) => reason === "Shrinking")) ?? false;

export interface Reconciled {
  /** Undefined for a node that is gone. */
  readonly nodeResult: NodeResult | undefined;
  /** How many patches landed. */
  readonly writes?: number;
  /** By the API server's clock. */
  readonly wakeAt?: number | undefined;
  /** When the last plan's inputs were read, on the monotonic clock. */
  readonly plannedAt?: number;
  /** Of the node that the last plan stands for. */
  readonly resourceVersion?: string;
}

const inStatus = (result: NodeResult | undefined) =>
  result && [result.results, result.releases.map(describeRelease), result.unrecovered];

/** Whether two results give the policies the same status. */
export const isSameInStatus = (a: NodeResult | undefined, b: NodeResult | undefined): boolean =>
  isDeepStrictEqual(inStatus(a), inStatus(b));
