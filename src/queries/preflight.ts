import { refusals } from "../kubelet/admission.ts";
import type { NodeEvent, Refusal } from "../kubelet/refusal.ts";
import { contextOf, type PlanInput } from "../plan/context.ts";
import { resourceWriters } from "../plan/state/writers.ts";

/** What an event would cost on the node as it is now. The policies serve only to tell who writes each resource. */
export function preflight(input: PlanInput, event: NodeEvent): Refusal[] {
  const { node, pods } = input;
  if (typeof pods === "string" || pods.length === 0) return [];
  const context = contextOf(input);
  return refusals({ node, event, writerOf: resourceWriters(context, node, context.record) }, pods);
}
