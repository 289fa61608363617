import { contextOf, type PlanInput } from "../plan/context.ts";
import { planNode } from "../plan/plan-node.ts";
import { type Recovery, recoverable } from "../plan/pods/recoverable.ts";
import { withChanges } from "../plan/values/change.ts";

/** The pods that recovery is for on this node, whatever its policies' `recovery` says, and `possible` ones too. */
export function recover(input: PlanInput): Recovery[] {
  const { changes, withoutDevice } = planNode(input);
  return recoverable(contextOf(input), withChanges(input.node, changes), withoutDevice);
}
