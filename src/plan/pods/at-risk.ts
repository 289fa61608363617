// The one meaning of "at risk". The condition, the metrics, `status`, `plan` and `preflight` all ask here.

import { refusals } from "../../kubelet/admission.ts";
import { type KubeletChange, underChange } from "../../kubelet/change.ts";
import { isPassedOver, steadyAt } from "../../kubelet/devices.ts";
import { costsAPod, type NodeEvent, type Refusal, reasonOf } from "../../kubelet/refusal.ts";
import { hasStarted, type Pod } from "../../model/pod.ts";
import type { Context } from "../claims/context.ts";
import type { Values } from "../values/values.ts";
import { writerOf } from "../values/writers.ts";
import { missingDevices } from "./missing-devices.ts";

/** For this long, a pod that still waits for its device is ordinary churn. */
const STARTING_MS = 60_000;

export const atRiskKeyOf = ({ pod, cause }: Refusal): string => `${pod.uid}/${reasonOf(cause)}`;

/** With nothing `planned`, it judges the node as it is. */
function judge(
  context: Context,
  event: NodeEvent,
  pods: readonly Pod[],
  planned?: Values,
  change: KubeletChange = {},
): Refusal[] {
  const { node, listed } = planned ?? { node: context.node, listed: context.record };
  if (pods.length === 0) return [];
  const { missing } = missingDevices(context, planned?.listed);
  const lacking = new Map<string, Pod[]>();
  const thoseLacking = (name: string) =>
    pods.filter(
      (pod) => missing.some((found) => found.pod === pod && found.resource === name) || isPassedOver(pod, name, pods),
    );
  return refusals({
    node: underChange(node, change),
    shutsDownGracefully: change.config?.shutsDownGracefully,
    pods,
    event,
    now: context.now,
    writerOf: (name) => writerOf(context, node, listed, name),
    lacks: (pod, name) => {
      if (!lacking.has(name)) lacking.set(name, thoseLacking(name));
      return lacking.get(name)?.includes(pod) ?? false;
    },
    wasAtRisk: ({ uid }) => context.record.warned.some((key) => key.startsWith(`${uid}/`)),
  });
}

/** What an event would cost right now, among all the pods that are bound to the node. */
export const refusalsAt = (context: Context, event: NodeEvent, change?: KubeletChange): Refusal[] =>
  judge(context, event, context.pods.items ?? [], undefined, change);

const churnEndsAt = (pod: Pod): number | undefined =>
  pod.stage === "admitted" && pod.containers.length > 0 ? (pod.admittedAt ?? 0) + STARTING_MS : undefined;

/** What a kubelet restart would cost among the started pods, leaving out what passes as a pod starts. */
export function podsAtRisk(context: Context, planned?: Values): Refusal[] {
  const { pods, now } = context;
  const started = (pods.items ?? [])
    .filter(hasStarted)
    .map((pod) => (now < (churnEndsAt(pod) ?? 0) ? { ...pod, containers: [] } : pod));
  return judge(context, "restart", started, planned);
}

/** When time alone could change `podsAtRisk`. */
export const riskWakes = (pods: readonly Pod[]): number[] =>
  pods.flatMap((pod) => [churnEndsAt(pod), ...pod.containers.map(steadyAt)]).filter((at) => at !== undefined);

/** The status of `KubeletRestartSafe`. */
export function restartSafetyOf(atRisk: readonly Refusal[]): "True" | "False" | "Unknown" {
  if (atRisk.length === 0) return "True";
  return atRisk.some(costsAPod) ? "False" : "Unknown";
}
