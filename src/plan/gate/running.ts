// `gate.whileRunning`: the gate of a node that has finished starting.

import type { GateSpec, WhileRunning } from "../../api/schema.ts";
import { isDown, isPaused, type Node } from "../../model/node.ts";
import type { Taint } from "../../model/taint.ts";
import { startedOrNow } from "../../model/time.ts";
import type { Context } from "../context.ts";
import type { Readiness } from "../readiness/checks.ts";
import { type GateRecord, isClosed, readRecord } from "../record/schema.ts";
import { isGateTaint, OWN_TAINT_VALUE } from "./taint.ts";

export const isClosedWhileRunning = (gate: GateRecord | undefined): boolean =>
  gate?.running === "closed" && isClosed(gate);

/** Whether `whileRunning` put this gate's taint on the node. Such a taint does not make it a starting node. */
export function isTaintedWhileRunning({ taints }: Node, gate: GateRecord | undefined): boolean {
  const isOwn = (taint: Taint) => taint.key === gate?.key && isGateTaint(taint) && taint.value === OWN_TAINT_VALUE;
  return (gate?.running === "closed" || gate?.running === "reopened") && taints.some(isOwn);
}

/**
 * Whether a node counts against `maxNodes`, whichever policy closed it. The record is written before the taint, both ways,
 * so either counts. A paused node whose taint has been lifted by hand does not.
 */
export const takesBudget = (node: Node): boolean =>
  readRecord(node).policies.some(
    ({ gate }) => isTaintedWhileRunning(node, gate) || (isClosedWhileRunning(gate) && !isPaused(node)),
  );

export const budgetOf = ({ maxNodes }: WhileRunning, matchedNodes: number): number =>
  typeof maxNodes === "number" ? maxNodes : Math.ceil((Number.parseInt(maxNodes, 10) * matchedNodes) / 100);

export const closesAt = (gate: GateRecord | undefined, { whileRunning }: GateSpec): number | undefined =>
  whileRunning && gate?.lackingSince !== undefined ? gate.lackingSince + whileRunning.afterSeconds * 1000 : undefined;

export interface RunningGate {
  readonly next: GateRecord | undefined;
  /** Its taint is to be added, if the budget has room. */
  readonly isDue?: boolean;
}

export function nextOnRunningNode(
  { node, now, overBudget }: Context,
  { policy, unmet, pending }: Readiness,
  spec: GateSpec,
  stored: GateRecord | undefined,
): RunningGate {
  const key = spec.taintKey;
  const wasClosed = isClosedWhileRunning(stored);
  const isTainted = isTaintedWhileRunning(node, stored) && stored?.key === key;
  // What a node that is down shows is stale. It neither opens a gate nor runs its clock.
  const isUnknown = pending || isDown(node);
  if (wasClosed ? spec.whileRunning && isTainted && isUnknown : pending) return { next: stored };

  const isStillOverdue = stored?.phase === "expired" && unmet.length > 0;
  const open: GateRecord = {
    ...(isStillOverdue ? { key, phase: "expired", since: stored.since } : { key, phase: "open" }),
    running: wasClosed || stored?.running === "reopened" ? "reopened" : undefined,
  };
  if (!spec.whileRunning || isDown(node) || unmet.length === 0) return { next: open };

  const lackingSince = startedOrNow(stored?.lackingSince, now);
  const closed: GateRecord = { key, phase: "closed", lackingSince, running: "closed" };
  if (isTainted) return { next: closed };
  if (!wasClosed && now < lackingSince + spec.whileRunning.afterSeconds * 1000)
    return { next: { ...open, lackingSince } };
  const hasNoRoom = overBudget?.includes(policy.name) ?? stored?.running === "over-budget";
  return { next: hasNoRoom ? { ...open, lackingSince, running: "over-budget" } : closed, isDue: true };
}

export const overBudgetMessage = ({ taintKey, whileRunning }: GateSpec): string =>
  `the gate ${taintKey} stays open though the node lacks something: as many nodes are closed as maxNodes (${whileRunning?.maxNodes}) allows`;
