// The one meaning of "at risk", for the condition `KubeletRestartSafe`, the metrics and the commands.

import { refusals } from "../../kubelet/admission.ts";
import { type KubeletChange, underChange } from "../../kubelet/change.ts";
import { isPassedOver, steadyAt } from "../../kubelet/devices.ts";
import { explain } from "../../kubelet/explain.ts";
import { costsAPod, type NodeEvent, type Refusal, type ResourceWriter, reasonOf } from "../../kubelet/refusal.ts";
import { type Condition, conditionOf, isDown, type Node, namesOwnedByNfd, RESTART_SAFE } from "../../model/node.ts";
import { hasStarted, type Pod, podId } from "../../model/pod.ts";
import { someOf } from "../../model/text.ts";
import type { Context } from "../claims/context.ts";
import { isExact } from "../claims/ownership.ts";
import type { Effects, PlannedEvent } from "../effects.ts";
import type { Gates } from "../gate.ts";
import { isReleased, type ListedNames } from "../record/record.ts";
import { wrongWriterOf } from "../values/evidence.ts";
import type { Values } from "../values/values.ts";
import type { MissingDevice } from "./missing-devices.ts";

/** For this long, a pod that still waits for its device is ordinary churn. */
const STARTING_MS = 60_000;

/** The pods that the last plan found at risk, each by its key. */
const lastAtRisk = ({ record }: Context): readonly string[] => record.warned;

const atRiskKeyOf = ({ pod, cause }: Refusal): string => `${pod.uid}/${reasonOf(cause)}`;

/** What an event would cost among these pods. Unless given, they are all that are bound to the node. */
export type Judge = (event: NodeEvent, change?: KubeletChange, pods?: readonly Pod[]) => Refusal[];

export const judgeOf =
  (context: Context, { node, listed }: Values, missing: readonly MissingDevice[]): Judge =>
  (event, change = {}, pods = context.pods.items ?? []) => {
    if (pods.length === 0) return [];
    const lacking = new Map<string, Pod[]>();
    const thoseLacking = (name: string) =>
      pods.filter(
        (pod) => missing.some((found) => found.pod === pod && found.resource === name) || isPassedOver(pod, name, pods),
      );
    return refusals({
      node: underChange(node, change),
      change,
      pods,
      event,
      now: context.now,
      writerOf: (name) => writerOf(context, node, listed, name),
      lacks: (pod, name) => {
        if (!lacking.has(name)) lacking.set(name, thoseLacking(name));
        return lacking.get(name)?.includes(pod) ?? false;
      },
      wasAtRisk: ({ uid }) => lastAtRisk(context).some((key) => key.startsWith(`${uid}/`)),
    });
  };

const churnEndsAt = (pod: Pod): number | undefined =>
  pod.stage === "admitted" && pod.containers.length > 0 ? (pod.admittedAt ?? 0) + STARTING_MS : undefined;

/** What a kubelet restart would cost among the started pods, leaving out what passes as a pod starts. */
function podsAtRisk({ pods, now }: Context, judge: Judge): Refusal[] {
  const started = (pods.items ?? [])
    .filter(hasStarted)
    .map((pod) => (now < (churnEndsAt(pod) ?? 0) ? { ...pod, containers: [] } : pod));
  return judge("restart", {}, started);
}

/** When time alone could change `podsAtRisk`. */
const riskWakes = (pods: readonly Pod[]): number[] =>
  pods.flatMap((pod) => [churnEndsAt(pod), ...pod.containers.map(steadyAt)]).filter((at) => at !== undefined);

/** Who writes an extended name on a node: by its policies, else by its record, else by `managedFields`. */
export function writerOf(context: Context, node: Node, listed: ListedNames, name: string): ResourceWriter {
  const { ownership, devices } = context;
  const matches = ownership.plugins.get(name) ?? [];
  if (isExact(matches)) return wrongWriterOf(context, node, name) === undefined ? "plugin" : "advertised";
  if (devices.draNames.has(name)) return "plugin";
  if (ownership.advertised.has(name) || listed.advertised.includes(name) || namesOwnedByNfd(node).includes(name))
    return "advertised";
  if (listed.plugins.includes(name) || listed.releasedPlugins.includes(name)) return "plugin";
  // A zero says nothing of its writer: the kubelet zeroes both kinds, and restock zeroes plugins' names.
  if (node.kubeletWrote && (node.capacity.get(name) ?? 0) > 0)
    return node.kubeletWrote.includes(name) ? "plugin" : "advertised";
  return matches.length > 0 ? "plugin" : "unknown";
}

const safety = (status: string, reason: string, message: string): Condition => ({
  type: RESTART_SAFE,
  status,
  reason,
  message,
});

function conditionFor(atRisk: readonly Refusal[], withoutDevice: readonly MissingDevice[]): Condition {
  if (atRisk.length === 0) return safety("True", "NoPodsAtRisk", "A kubelet restart would kill no running pod");
  const entries = (refusals: readonly Refusal[]) =>
    refusals.map(({ pod, cause }) => `${podId(pod)} (${reasonOf(cause)})`);
  const clause = (words: string, items: readonly string[]) =>
    items.length > 0 ? [`${words} ${someOf(items, 10)}`] : [];
  const message = [
    ...clause("A kubelet restart would kill", entries(atRisk.filter(costsAPod))),
    ...clause("A kubelet restart may kill", entries(atRisk.filter((refusal) => !costsAPod(refusal)))),
    ...clause(
      "These may be running without their device:",
      withoutDevice.map(({ pod }) => podId(pod)),
    ),
  ].join(". ");
  return atRisk.some(costsAPod)
    ? safety("False", "PodsAtRisk", message)
    : safety("Unknown", "PodsMayBeAtRisk", message);
}

const warningFor = (node: Node, refusal: Refusal): PlannedEvent => ({
  pod: refusal.pod,
  type: "Warning",
  reason: "KubeletRestartUnsafe",
  note: `The next kubelet start on ${node.name} ${refusal.certainty === "certain" ? "would" : "may"} kill this pod (${reasonOf(refusal.cause)}): ${explain(node.name, refusal).message}`,
});

export interface RestartRisk {
  readonly atRisk: readonly Refusal[];
  /** What `KubeletRestartSafe` should say. Undefined leaves it as it is. */
  readonly condition: Condition | undefined;
}

export function restartRiskOf(
  context: Context,
  judge: Judge,
  gates: Gates,
  withoutDevice: readonly MissingDevice[],
): RestartRisk {
  const { node, pods, claims } = context;
  const stored = conditionOf(node, RESTART_SAFE)?.status;
  // An old warning is still worth heeding. An old all-clear is not.
  if (pods.freshness === "stale" && stored === "True") {
    const message = `restock is getting no updates about ${pods.kinds.join(" and ")} from the API server`;
    return { atRisk: [], condition: safety("Unknown", "CacheStale", message) };
  }
  if (pods.freshness !== "current") return { atRisk: [], condition: undefined };
  const atRisk = podsAtRisk(context, judge);
  const isStarting = claims.served.some((claim) => gates.gateOf(claim)?.state === "starting");
  if ((!isDown(node) && !isStarting) || withoutDevice.length > 0)
    return { atRisk, condition: conditionFor(atRisk, withoutDevice) };
  // The pods' status may be out of date, so none is named. The condition is Unknown if any seems at risk.
  const isCalm = atRisk.length === 0 && (stored === undefined || stored === "True");
  return { atRisk: [], condition: isCalm ? undefined : safety("Unknown", "NotJudged", "The node is down or starting") };
}

/** Sets `KubeletRestartSafe`, and warns each pod once when it becomes at risk. `warned` is what to record. */
export function reportRisk(
  context: Context,
  { atRisk, condition }: RestartRisk,
): Effects & { readonly warned: readonly string[] } {
  const { node, pods, record, claims, isServed } = context;
  const known = lastAtRisk(context);
  const warningsFor = (found: readonly Refusal[]) =>
    found.filter((each) => !known.includes(atRiskKeyOf(each))).map((each) => warningFor(node, each));
  const dropped = { warned: [], droppedConditions: [RESTART_SAFE] };
  if (!isServed && claims.frozen.length > 0) return { warned: known };
  // A node that is let go loses its condition, often over the very label that its pods need. They are told all the same.
  if (!isServed)
    return record.claims.every(isReleased) ? dropped : { ...dropped, events: warningsFor(atRisk.filter(costsAPod)) };
  if (pods.freshness === "off") return dropped;
  const conditions = condition ? [condition] : [];
  if (pods.freshness !== "current") return { warned: known, conditions };
  // A pod without its device has an Event of its own, which waits until the kubelet has had its say.
  const warnings = atRisk.filter(({ cause }) => cause.kind !== "no-device");
  return { warned: warnings.map(atRiskKeyOf), conditions, events: warningsFor(warnings), wakes: riskWakes(pods.items) };
}
