// `gate.whileRunning.maxNodes`: which nodes count against it, and how many may.

import type { WhileRunning } from "../../api/schema.ts";
import { isPaused, type Node } from "../../model/node.ts";
import { isOwnTaint } from "../../model/taint.ts";
import { isReleased, readRecord } from "../record/record.ts";
import type { Gate } from "../record/schema.ts";

const RUNNING: readonly Gate["state"][] = ["closed-while-running", "reopened", "unknown"];

/** Whether `whileRunning` put this gate's taint on the node, or may have. That taint does not make it a starting node. */
export const isTaintedWhileRunning = ({ taints }: Node, gate: Gate | undefined): boolean =>
  gate !== undefined &&
  RUNNING.includes(gate.state) &&
  taints.some((taint) => taint.key === gate.key && isOwnTaint(taint));

/**
 * Whether a node counts against `maxNodes`, whichever policy closed it. The record is written before the taint, both ways,
 * so either counts. A paused node whose taint has been lifted by hand does not.
 */
export const takesBudget = (node: Node): boolean =>
  readRecord(node).claims.some(
    (claim) =>
      isTaintedWhileRunning(node, claim.gate) ||
      (claim.gate?.state === "closed-while-running" && !isReleased(claim) && !isPaused(node)),
  );

export const budgetOf = ({ maxNodes }: WhileRunning, matchedNodes: number): number =>
  typeof maxNodes === "number" ? maxNodes : Math.ceil((Number.parseInt(maxNodes, 10) * matchedNodes) / 100);
