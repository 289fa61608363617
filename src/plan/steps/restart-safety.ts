import { refusals } from "../../kubelet/admission.ts";
import { explain } from "../../kubelet/explain.ts";
import { type Refusal, reasonOf } from "../../kubelet/refusal.ts";
import { type Condition, conditionOf, isDown, type Node, RESTART_SAFE } from "../../model/node.ts";
import { hasStarted, type Pod, podId } from "../../model/pod.ts";
import { someOf } from "../../model/text.ts";
import type { Context } from "../context.ts";
import { adding, type PlannedEvent, recording, type Step } from "../draft.ts";
import { type ListedNames, listedNames, policyRecordOf } from "../state/record.ts";
import { resourceWriters } from "../state/writers.ts";
import { isClosed } from "./gate.ts";

/**
 * The one meaning of "at risk": the started pods that a kubelet restart would cost. Where only the order among them is
 * in doubt, one of them is still lost. By default, on the node as it is.
 */
export function podsAtRisk(
  context: Context,
  node: Node = context.node,
  listed: ListedNames = context.record,
): Refusal[] {
  if (typeof context.pods === "string") return [];
  const writerOf = resourceWriters(context, node, listed);
  const provenWriter = (name: string) => (writerOf(name) === "advertised" ? "advertised" : "plugin");
  // Each is judged as running: one that still waits for its device is ordinary churn.
  const started = context.pods
    .filter(hasStarted)
    .map((pod): Pod => (pod.stage === "running" ? pod : { ...pod, stage: "running" }));
  return refusals({ node, event: "restart", writerOf: provenWriter }, started).filter(
    ({ certainty, cause }) => certainty === "certain" || cause.kind !== "placement",
  );
}

const safety = (status: string, reason: string, message: string): Condition => ({
  type: RESTART_SAFE,
  status,
  reason,
  message,
});

function conditionFor(atRisk: readonly Refusal[]): Condition {
  if (atRisk.length === 0) return safety("True", "NoPodsAtRisk", "A kubelet restart would refuse no running pod");
  const entries = atRisk.map(({ pod, cause }) => `${podId(pod)} (${reasonOf(cause)})`);
  return safety("False", "PodsAtRisk", `A kubelet restart would refuse ${someOf(entries, 10)}`);
}

const warningKey = ({ pod, cause }: Refusal): string => `${pod.uid}/${reasonOf(cause)}`;

const warningFor = (node: Node, refusal: Refusal): PlannedEvent => ({
  pod: refusal.pod,
  type: "Warning",
  reason: "KubeletRestartUnsafe",
  note: `The next kubelet start on ${node.name} ${refusal.certainty === "certain" ? "would" : "may"} refuse this pod (${reasonOf(refusal.cause)}): ${explain(node.name, refusal).message}`,
});

/** Sets `KubeletRestartSafe`, and warns each pod once when it becomes at risk. */
export const restartSafety: Step = (context, draft) => {
  const {
    pods,
    record,
    ownership: { live, frozen },
  } = context;
  const { node, state } = draft;
  const drop = () => recording(adding(draft, { droppedConditions: [RESTART_SAFE] }), { warned: [] });
  if (live.length === 0) return frozen.length > 0 ? draft : drop();
  if (pods === "off") return drop();
  if (pods === "pending") return draft;

  const wasUnsafe = conditionOf(node, RESTART_SAFE)?.status === "False";
  const isGated = live.some(({ name }) => isClosed(policyRecordOf(state, name)?.gate));
  if (isDown(node) || isGated) {
    // An old warning is withdrawn, and no new one is given.
    const conditions = wasUnsafe ? [safety("Unknown", "NotJudged", "The node is down or starting")] : [];
    return recording(adding(draft, { conditions }), { warned: [] });
  }

  // By the record that this plan leaves, or the next plan would judge otherwise.
  const atRisk = podsAtRisk(context, node, listedNames(state));
  // A record from before `warned` existed does not say whom its condition's Events went to, but they did go.
  const isUnlisted = wasUnsafe && record.warned.length === 0;
  const news = isUnlisted ? [] : atRisk.filter((refusal) => !record.warned.includes(warningKey(refusal)));
  const events = news.map((refusal) => warningFor(node, refusal));
  return recording(adding({ ...draft, atRisk }, { conditions: [conditionFor(atRisk)], events }), {
    warned: atRisk.map(warningKey),
  });
};
