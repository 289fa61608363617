import { isSameNode, type Node } from "../model/node.ts";
import type { Plan } from "./plan-node.ts";
import { withChanges } from "./values/change.ts";

/**
 * Whether a written plan also stands for the node that came back, which then needs no plan of its own. It does for the
 * plain case that makes up a mass repair: values were restored on a ready node, and exactly that has landed.
 */
export function isFulfilled(plan: Plan, before: Node, after: Node): boolean {
  const { changes, annotations, results } = plan;
  const { conditions, droppedConditions, taintChanges, events, releases, dueToClose, recoveries, atRisk } = plan;
  const others = [conditions, droppedConditions, taintChanges, events, releases, dueToClose, recoveries, atRisk];
  const isPlain =
    changes.length > 0 &&
    changes.every(({ action }) => action === "restore") &&
    others.every(({ length }) => length === 0) &&
    results.every(({ policy, state, gate }) => state === "ready" && !policy.spec.dryRun && !gate?.closed) &&
    // The record keeps that one. What any other problem says may rest on the value that was there.
    results.every(({ problems }) => problems.every(({ reason }) => reason === "WrongWriter"));
  if (!isPlain) return false;
  const expected = { ...before.annotations };
  for (const [key, value] of Object.entries(annotations)) {
    if (value === null) return false;
    expected[key] = value;
  }
  // The API server notes restock as the writer.
  return isSameNode({ ...withChanges(before, changes), annotations: expected, othersWrote: after.othersWrote }, after);
}
