import { costsAPod, reasonOf } from "../kubelet/refusal.ts";
import { compareText } from "../model/collections.ts";
import { type IsProtected, isOverdue, type Reason } from "../plan/index.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Caches } from "./cache/caches.ts";
import type { NodeResult } from "./node/node-result.ts";
import { summarize } from "./policy-status/summary.ts";

/** These exist at zero, so that an alert or a panel on them has a series to look at. */
const USUAL_RISKS = ["NodeAffinity", "NodePorts", "TaintToleration", "UnexpectedAdmissionError"];
const ALERTED_PROBLEMS: readonly Reason[] = ["GateTimedOut", "Contested", "WrongWriter", "Flapping"];
const MOST_NAMED_NODES = 100;

/** By name, so that the same nodes are shown from one scrape to the next. */
function nameOverdueNodes({ nodeWaiting }: Metrics, nodeResults: ReadonlyMap<string, NodeResult>): void {
  const overdue = [...nodeResults].filter(([, { results }]) => results.some(isOverdue));
  for (const [node, { results }] of overdue.sort(([a], [b]) => compareText(a, b)).slice(0, MOST_NAMED_NODES))
    for (const { policy } of results.filter(isOverdue)) nodeWaiting.set({ node, policy: policy.name }, 1);
}

/**
 * Sets the gauges afresh for a scrape. A standby passes no results, and so adds nothing to a sum over replicas. A zero
 * is an all-clear, so a figure that restock cannot know has no series.
 */
export function setGauges(
  metrics: Metrics,
  caches: Caches,
  nodeResults: ReadonlyMap<string, NodeResult> | undefined,
  protection: Iterable<IsProtected>,
  namesNodes: boolean,
): void {
  const { nodes, overdueNodes, gatedNodes, problems, podsAtRisk, podsAtCertainRisk, podsWithoutDevice, lastSync } =
    metrics;
  for (const gauge of [
    nodes,
    overdueNodes,
    gatedNodes,
    problems,
    podsAtRisk,
    podsAtCertainRisk,
    podsWithoutDevice,
    lastSync,
    metrics.nodeWaiting,
    metrics.deviceNodes,
  ])
    gauge.reset();
  for (const [kind, at] of caches.lastSyncs) lastSync.set({ kind }, at / 1000);
  if (!nodeResults || caches.staleFor(undefined).length > 0) return;

  const { seesPods } = caches;
  for (const [{ name: policy }, summary] of summarize(caches, nodeResults)) {
    for (const state of ["ready", "waiting", "down"] as const) nodes.set({ policy, state }, summary[state]);
    overdueNodes.set({ policy }, summary.overdue);
    gatedNodes.set({ policy }, summary.gated);
    if (seesPods) podsWithoutDevice.set({ policy }, summary.reasons.get("PodWithoutDevice") ?? 0);
    if (seesPods) problems.set({ policy, reason: "PodHeld" }, 0);
    for (const reason of [...ALERTED_PROBLEMS, ...summary.reasons.keys()])
      problems.set({ policy, reason }, summary.reasons.get(reason) ?? 0);
    problems.set({ policy, reason: "ReleasePending" }, 0);
  }
  gatedNodes.set({ policy: "" }, 0);
  if (seesPods)
    for (const gauge of [podsAtRisk, podsAtCertainRisk]) for (const reason of USUAL_RISKS) gauge.set({ reason }, 0);
  for (const { atRisk, releases, orphanedGates } of nodeResults.values()) {
    // From the nodes, so that a policy that has been deleted is counted too.
    for (const { policy } of releases) problems.inc({ policy, reason: "ReleasePending" });
    if (orphanedGates.length > 0) gatedNodes.inc({ policy: "" });
    for (const refusal of atRisk)
      for (const gauge of costsAPod(refusal) ? [podsAtRisk, podsAtCertainRisk] : [podsAtRisk])
        gauge.inc({ reason: reasonOf(refusal.cause) });
  }
  for (const reimage of ["true", "false"])
    for (const reboot of ["true", "false"]) metrics.deviceNodes.set({ reimage, reboot }, 0);
  for (const { reimage, reboot } of protection) metrics.deviceNodes.inc({ reimage: `${reimage}`, reboot: `${reboot}` });
  if (namesNodes) nameOverdueNodes(metrics, nodeResults);
}
