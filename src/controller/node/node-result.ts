import { reasonOf } from "../../kubelet/refusal.ts";
import type { PlanInput } from "../../plan/context.ts";
import type { Plan } from "../../plan/plan-node.ts";
import { orphanedGateKeys } from "../../plan/state/gate-taint.ts";
import type { PolicyResult } from "../../plan/steps/policy-result.ts";

/** What the last reconcile of a node found. */
export interface NodeResult {
  readonly results: readonly PolicyResult[];
  /** The kubelet's reason for each pod at risk. */
  readonly risks: readonly string[];
  /** It has a gate's taint that no policy will lift. */
  readonly orphaned: boolean;
}

export const nodeResultOf = ({ node, policies }: PlanInput, { results, atRisk }: Plan): NodeResult => ({
  results,
  risks: atRisk.map(({ cause }) => reasonOf(cause)),
  orphaned: orphanedGateKeys(node, policies).length > 0,
});
