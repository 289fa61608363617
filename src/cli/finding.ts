import { explain } from "../kubelet/explain.ts";
import { type Refusal, reasonOf } from "../kubelet/refusal.ts";

/** A refusal as the commands print it. */
export const findingOf = (node: string, refusal: Refusal) => ({
  namespace: refusal.pod.namespace,
  name: refusal.pod.name,
  reason: reasonOf(refusal.cause),
  certainty: refusal.certainty,
  message: explain(node, refusal).message,
});
