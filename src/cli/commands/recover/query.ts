import { contextOf, type PlanInput, planNode, planValues, type Recovery, recoverable } from "../../../plan/index.ts";

/** The pods that recovery is for on this node, whatever its policies' `recovery` says, and `possible` ones too. */
export function recover(input: PlanInput): Recovery[] {
  const context = contextOf(input);
  // A value counts only if the node has it now, and it is not about to be stripped.
  return recoverable(context, [input, planValues(context)], planNode(input).withoutDevice);
}
