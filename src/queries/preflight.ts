import { refusals } from "../kubelet/admission.ts";
import { explain } from "../kubelet/explain.ts";
import { type NodeEvent, type Refusal, reasonOf } from "../kubelet/refusal.ts";
import { resolve } from "../plan/state/ownership.ts";
import { readRecord } from "../plan/state/record.ts";
import { resourceWriters } from "../plan/state/writers.ts";
import type { PlanInput } from "../plan/types.ts";

/** What an event would cost on the node as it is now. The policies serve only to tell who writes each resource. */
export function predict(input: PlanInput, event: NodeEvent): Refusal[] {
  const { node, pods, devices } = input;
  if (typeof pods === "string" || pods.length === 0) return [];
  const record = readRecord(node);
  return refusals(
    { node, event, writerOf: resourceWriters(node, resolve(input, record), record, devices.served) },
    pods,
  );
}

/** A refusal as the commands print it. */
export const findingOf = (node: string, refusal: Refusal) => ({
  namespace: refusal.pod.namespace,
  name: refusal.pod.name,
  reason: reasonOf(refusal.cause),
  certainty: refusal.certainty,
  message: explain(node, refusal).message,
});

export type Finding = ReturnType<typeof findingOf>;
