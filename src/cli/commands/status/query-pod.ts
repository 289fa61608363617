// What is wrong with one pod. All that is said of a bound pod comes from its node's status, so the two never differ.

import { mayHaveExited, refusedFor, wasRefused } from "../../../kubelet/refusal.ts";
import { activityOfContainer } from "../../../model/daemon.ts";
import { covers } from "../../../model/names.ts";
import { isDown } from "../../../model/node.ts";
import { type Pod, podId, slimPod } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import type { RawPod } from "../../../model/raw-pod.ts";
import { showValue, valueOn } from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { type NodeStatus, status } from "./query.ts";
import { extendedRequestsOf, whyPending } from "./query-pending.ts";

interface Finding {
  readonly reason: string;
  readonly resource: string | null;
  readonly message: string;
  /** The nodes of which it is said. */
  readonly nodes: readonly string[];
}

/** The state that each finding about a bound pod stands for. The first that it has is the pod's. */
const STATES = {
  Refused: "refused",
  ShutDown: "shut-down",
  NodeGone: "unknown",
  NodeDown: "unknown",
  Held: "held",
  CannotStart: "cannot-start",
  WithoutDevice: "without-device",
  MaybeWithoutDevice: "maybe-without-device",
  ResourceMissing: "maybe-without-device",
  AtRisk: "at-risk",
  MaybeAtRisk: "maybe-at-risk",
} as const;

type OnNode = Omit<Finding, "nodes"> & { readonly reason: keyof typeof STATES };

const finding = (reason: OnNode["reason"], resource: string | undefined, message: string): OnNode => ({
  reason,
  resource: resource ?? null,
  message,
});

const lackOf = (found: NodeStatus | undefined, name: string | undefined): string | undefined =>
  found?.resources.find((row) => row.missing && name && covers(row.name, name))?.message ?? undefined;

const andNow = (lack: string | undefined): string => (lack ? `. The node still lacks ${lack}` : "");

const nextStep = (pod: Pod): string =>
  pod.replacedBy && !mayHaveExited(pod)
    ? `It never starts again; clear it with: restock recover ${pod.nodeName}`
    : "It never starts again, so delete it, and recreate it unless its owner does";

function whyEnded(pod: Pod, found: NodeStatus | undefined): OnNode[] {
  if (pod.shutDown) return [finding("ShutDown", undefined, `a shutdown of its node ended it. ${nextStep(pod)}`)];
  if (!wasRefused(pod)) return [];
  const resource = refusedFor(pod);
  const what = `the kubelet refused it${resource ? ` for lack of ${resource}` : ""}`;
  const words = [pod.reason, pod.message?.replace(/\.?\s*$/, "")].filter(Boolean).join(": ");
  return [finding("Refused", resource, `${what} (${words})${andNow(lackOf(found, resource))}. ${nextStep(pod)}`)];
}

/** The runtime's own words, as for a CDI device that it cannot resolve. */
const blockedContainers = ({ status }: RawPod): OnNode[] =>
  [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].flatMap((container) => {
    const activity = activityOfContainer(container);
    return activity.kind === "blocked"
      ? finding("CannotStart", undefined, `its container ${activity.container} cannot start (${activity.why})`)
      : [];
  });

/** The kubelet does not say whose device has gone, so any pod that holds the name may be the one. */
function lostUnder(pod: Pod, { node }: NodeInput, found: NodeStatus): OnNode[] {
  return extendedRequestsOf(pod).flatMap(([name, amount]) => {
    const rows = found.resources.filter((each) => covers(each.name, name));
    // No device stands behind an advertised name, so a low value is only a risk in a restart.
    if (pod.draResources.includes(name) || rows.some(({ list }) => list === "advertise")) return [];
    const value = valueOn(node, name);
    const isLow = value.capacity !== undefined && (value.allocatable ?? 0) < Math.max(value.capacity, amount);
    const lack = lackOf(found, name) ?? (isLow && `${name} has a capacity/allocatable of ${showValue(name, value)}`);
    return lack
      ? finding("ResourceMissing", name, `the node is missing devices, and this pod's may be one of them: ${lack}`)
      : [];
  });
}

const isThis = (pod: Pod) => (other: Pick<Pod, "namespace" | "name">) => podId(other) === podId(pod);

function findingsOn(raw: RawPod, pod: Pod, input: NodeInput | undefined): OnNode[] {
  const found = input && status(input);
  if (pod.stage === "finished") return whyEnded(pod, found);
  if (!input || !found) return [finding("NodeGone", undefined, "its node no longer exists")];
  if (isDown(input.node)) return [finding("NodeDown", undefined, "its node is down, so its status may be out of date")];
  const sure = [
    ...found.heldPods.filter(isThis(pod)).map(({ resource }) => {
      const why = `the stand-in kept it through the reboot, and it starts once the plugin for ${resource} has registered`;
      return finding("Held", resource, why + andNow(lackOf(found, resource)));
    }),
    ...found.podsWithoutDevice
      .filter(isThis(pod))
      .map(({ certainty, resource, message }) =>
        finding(certainty === "certain" ? "WithoutDevice" : "MaybeWithoutDevice", resource, message),
      ),
  ];
  return [
    ...sure,
    ...(sure.some(({ reason }) => reason === "Held") ? [] : blockedContainers(raw)),
    ...lostUnder(pod, input, found).filter(({ resource }) => sure.every((each) => each.resource !== resource)),
    ...found.podsAtRisk.filter(isThis(pod)).map(({ certainty, reason, message }) => {
      const [kind, would] =
        certainty === "certain" ? (["AtRisk", "would"] as const) : (["MaybeAtRisk", "might"] as const);
      return finding(kind, undefined, `a kubelet restart ${would} kill it (${reason}): ${message}`);
    }),
  ];
}

/** Whether the answer rests on every node, and not only on the pod's own. */
export const needsAllNodes = (pod: Pod): boolean =>
  !pod.nodeName && pod.stage !== "finished" && extendedRequestsOf(pod).length > 0;

/** `inputs` are all the nodes where `needsAllNodes` says so, and otherwise the pod's own, if that exists. */
export function podStatus(raw: RawPod, inputs: readonly NodeInput[]) {
  const pod = slimPod(raw);
  const isPending = !pod.nodeName && pod.stage !== "finished";
  const onNode = isPending ? [] : findingsOn(raw, pod, inputs[0]);
  const findings: Finding[] = needsAllNodes(pod)
    ? whyPending(pod, inputs)
    : onNode.map((each) => ({ ...each, nodes: [pod.nodeName] }));
  const untroubled = pod.stage === "finished" ? "finished" : "ok";
  const scheduled = raw.status?.conditions?.find(({ type }) => type === "PodScheduled");
  return {
    namespace: pod.namespace,
    name: pod.name,
    node: pod.nodeName || null,
    phase: raw.status?.phase ?? "Pending",
    state: isPending ? "pending" : ((onNode[0] && STATES[onNode[0].reason]) ?? untroubled),
    requests: extendedRequestsOf(pod).map(([name, amount]) => ({ name, amount: formatAmount(name, amount) })),
    findings,
    schedulerMessage: (isPending && scheduled?.message) || null,
  } as const;
}

export type PodStatus = ReturnType<typeof podStatus>;

/** What makes the command exit 1. */
export const isPodTroubled = ({ state }: PodStatus): boolean => state !== "ok" && state !== "finished";
