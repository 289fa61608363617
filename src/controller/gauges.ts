import type { Reason } from "../plan/types.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Caches } from "./cache/caches.ts";
import { type Outcome, tallyOutcomes } from "./policy-status/summary.ts";

/** These exist at zero, so that an alert or a panel on them has a series to look at. */
const USUAL_RISKS = ["NodeAffinity", "NodePorts", "TaintToleration"];
const ALERTED_PROBLEMS: readonly Reason[] = ["GateTimedOut", "Contested"];

/** Sets the gauges afresh for a scrape. A standby passes no outcomes, and so adds nothing to a sum over replicas. */
export function setGauges(metrics: Metrics, caches: Caches, outcomes: ReadonlyMap<string, Outcome> | undefined): void {
  const { nodes, overdueNodes, gatedNodes, problems, podsAtRisk, lastSync } = metrics;
  for (const gauge of [nodes, overdueNodes, gatedNodes, problems, podsAtRisk, lastSync]) gauge.reset();
  for (const [kind, at] of caches.lastSyncs) lastSync.set({ kind }, at / 1000);
  if (!outcomes) return;

  for (const [{ name: policy }, tally] of tallyOutcomes(caches.policies.all, outcomes, caches.hasDra)) {
    for (const state of ["ready", "waiting", "down"] as const) nodes.set({ policy, state }, tally[state]);
    overdueNodes.set({ policy }, tally.overdue);
    gatedNodes.set({ policy }, tally.gated);
    for (const reason of [...ALERTED_PROBLEMS, ...tally.reasons.keys()])
      problems.set({ policy, reason }, tally.reasons.get(reason) ?? 0);
  }
  gatedNodes.set({ policy: "" }, 0);
  for (const reason of USUAL_RISKS) podsAtRisk.set({ reason }, 0);
  for (const { risks, orphaned } of outcomes.values()) {
    if (orphaned) gatedNodes.inc({ policy: "" });
    for (const reason of risks) podsAtRisk.inc({ reason });
  }
}
