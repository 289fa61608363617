import { forgivesAbsence } from "../../kubelet/fit.ts";
import { unmetPlacement } from "../../kubelet/placement.ts";
import { inUse } from "../../model/pod.ts";
import type { Context } from "../context.ts";
import { isExactly, valueOn } from "./change.ts";

/**
 * Why an advertised name is to be absent for now, if it is.
 *
 * `queue`: a value that followed the pods down would let the scheduler refill each slot first. While the name is absent
 * it fills none, and a starting kubelet forgives the pods that hold it.
 * `pods-unseen`: pods may hold more than is declared, and a value below that would kill them where absence does not.
 */
export function whyWithheld(context: Context, name: string): "queue" | "pods-unseen" | undefined {
  const { node, pods, queued, record, ownership, isListingPods } = context;
  const value = ownership.advertised.get(name)?.value;
  if (value?.kind !== "value" || value.count === 0 || pods === "off") return undefined;
  const isAbsent = isExactly(valueOn(node, name), undefined);
  if (pods === "pending") {
    // A node that never had the value does not wait for a list that is failing.
    const mayBeHeld = isListingPods || record.advertised.includes(name);
    return mayBeHeld && isAbsent ? "pods-unseen" : undefined;
  }
  if (inUse(pods, name) <= value.count) return undefined;
  const isForgiven = pods.every((pod) => pod.stage === "finished" || forgivesAbsence(pod, name, node));
  // Until the queue is known, as after a restart, a name that is absent stays so.
  const hasQueue = queued?.some((pod) => pod.requests.has(name) && !unmetPlacement(pod, node)) ?? isAbsent;
  return isForgiven && hasQueue ? "queue" : undefined;
}
