import { refusals } from "../../kubelet/admission.ts";
import { explain } from "../../kubelet/explain.ts";
import { type Refusal, type ResourceWriter, reasonOf } from "../../kubelet/refusal.ts";
import { type Condition, conditionOf, type Node, RESTART_SAFE } from "../../model/node.ts";
import { hasStarted, type Pod, podId } from "../../model/pod.ts";
import { someOf } from "../../model/text.ts";
import type { PlannedEvent } from "../types.ts";

export interface Warned {
  /** Undefined leaves the condition as it is. */
  readonly condition: Condition | undefined;
  readonly atRisk: readonly Refusal[];
  readonly events: readonly PlannedEvent[];
}

export const NOT_WARNED: Warned = { condition: undefined, atRisk: [], events: [] };

/** For a node that is down or starting. An old warning is withdrawn, and no new one is given. */
export function withholdJudgement(node: Node): Warned {
  if (conditionOf(node, RESTART_SAFE)?.status !== "False") return NOT_WARNED;
  return {
    ...NOT_WARNED,
    condition: { type: RESTART_SAFE, status: "Unknown", reason: "NotJudged", message: "The node is down or starting" },
  };
}

/** The started pods that a restart would cost. Where only the order among them is in doubt, one of them is still lost. */
function podsAtRisk(node: Node, pods: readonly Pod[], writerOf: (name: string) => ResourceWriter): Refusal[] {
  const provenKind = (name: string) => (writerOf(name) === "advertised" ? "advertised" : "plugin");
  // Each is judged as running: one that still waits for its device is ordinary churn.
  const started = pods
    .filter(hasStarted)
    .map((pod): Pod => (pod.stage === "running" ? pod : { ...pod, stage: "running" }));
  return refusals({ node, event: "restart", writerOf: provenKind }, started).filter(
    ({ certainty, cause }) => certainty === "certain" || cause.kind !== "placement",
  );
}

export function warn(node: Node, pods: readonly Pod[], writerOf: (name: string) => ResourceWriter): Warned {
  const atRisk = podsAtRisk(node, pods, writerOf);
  if (atRisk.length === 0) {
    const message = "A kubelet restart would refuse no running pod";
    return { ...NOT_WARNED, condition: { type: RESTART_SAFE, status: "True", reason: "NoPodsAtRisk", message } };
  }
  const entry = ({ pod, cause }: Refusal) => `${podId(pod)} (${reasonOf(cause)})`;
  const message = `A kubelet restart would refuse ${someOf(atRisk.map(entry), 10)}`;
  const previous = conditionOf(node, RESTART_SAFE)?.message ?? "";
  const news = message === previous ? [] : atRisk.filter((refusal) => !previous.includes(` ${entry(refusal)}`));
  return {
    condition: { type: RESTART_SAFE, status: "False", reason: "PodsAtRisk", message },
    atRisk,
    events: news.map((refusal) => ({
      pod: refusal.pod,
      type: "Warning",
      reason: "KubeletRestartUnsafe",
      note: `The next kubelet start on ${node.name} ${refusal.certainty === "certain" ? "would" : "may"} refuse this pod (${reasonOf(refusal.cause)}): ${explain(node.name, refusal).message}`,
    })),
  };
}
