import { isDeepStrictEqual } from "node:util";
import { describeRelease, type Plan, type PolicyProblem } from "../../plan/index.ts";

/** What is kept of a node's last plan, with the pods whose removal has been refused or put off. */
export interface NodeResult extends Pick<Plan, "results" | "atRisk" | "releases" | "orphanedGates" | "unusedLabels"> {
  readonly unrecovered: readonly PolicyProblem[];
  /** Undefined for a node with no devices. */
  readonly isProtected: IsProtected | undefined;
}

export type IsProtected = Readonly<Record<"reimage" | "reboot", boolean>>;

export const nodeResultOf = (
  { results, atRisk, releases, orphanedGates, unusedLabels, protection: { devices, gaps } }: Plan,
  unrecovered: readonly PolicyProblem[] = [],
): NodeResult => ({
  results,
  atRisk,
  releases,
  orphanedGates,
  unusedLabels,
  unrecovered,
  isProtected: devices.length > 0 ? { reimage: !gaps.reimage, reboot: !gaps.reboot } : undefined,
});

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
