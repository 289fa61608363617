// The pods that a missing resource has left behind. The controller and `restock recover` both ask here.

import type { ValidPolicy } from "../../api/policy.ts";
import { refusedFor } from "../../kubelet/refusal.ts";
import { isDown, isPaused, type Node } from "../../model/node.ts";
import { type Pod, podId } from "../../model/pod.ts";
import type { Context } from "../context.ts";
import type { PlannedEvent } from "../draft.ts";
import type { MissingDevice } from "./missing-devices.ts";

export interface Recovery {
  readonly pod: Pod;
  /** A refused pod has failed, and is deleted. One without its device runs, so its disruption budget has a say. */
  readonly action: "delete" | "evict";
  readonly resource: string;
  /** The live policies that declare the resource. */
  readonly policies: readonly ValidPolicy[];
  readonly certainty: "certain" | "possible";
  /** Why it must be left alone for now. */
  readonly obstacle: "not-replaced" | "not-back" | "paused" | undefined;
}

export const OBSTACLES = {
  "not-replaced":
    "no ReplicaSet, ReplicationController, StatefulSet or DaemonSet owns it, so nothing is sure to replace it",
  "not-back": "the node is not known to have the resource again",
  paused: "the node is paused",
} as const;

export function describeRecovery({ action, resource, certainty }: Recovery): string {
  if (action === "delete") return `the kubelet refused it for lack of ${resource}`;
  return `it ${certainty === "certain" ? "runs" : "may be running"} without its ${resource}`;
}

function declaring({ ownership }: Context, name: string): ValidPolicy[] {
  const isPlugins = (policy: ValidPolicy) => ownership.plugins.get(name)?.some((match) => match.policy === policy);
  const lists = ({ spec: { advertise = [], waitFor = [] } }: ValidPolicy) =>
    [...advertise, ...waitFor].some((entry) => entry.name === name);
  return ownership.live.filter((policy) => isPlugins(policy) || lists(policy));
}

/** `planned` is the node as its plan leaves it, so that a stale value does not count. */
export function recoverable(context: Context, planned: Node, withoutDevice: readonly MissingDevice[]): Recovery[] {
  const { node, pods, refused = [] } = context;
  if (typeof pods === "string") return [];
  const hasAgain = (pod: Pod, name: string) =>
    node.ready === "True" &&
    !isDown(node) &&
    [node, planned].every(({ allocatable }) => (allocatable.get(name) ?? 0) >= (pod.requests.get(name) ?? 1));
  const found = (pod: Pod, resource: string, isBack: boolean, more: Pick<Recovery, "action" | "certainty">) => {
    const policies = declaring(context, resource);
    if (policies.length === 0 || pod.terminating) return [];
    const obstacles = [
      pod.replacedBy === undefined && ("not-replaced" as const),
      isPaused(node) && ("paused" as const),
      !(isBack && hasAgain(pod, resource)) && ("not-back" as const),
    ];
    return [{ pod, resource, policies, ...more, obstacle: obstacles.find((each) => each !== false) }];
  };
  return [
    ...[...pods, ...refused].flatMap((pod) => {
      const resource = refusedFor(pod);
      return resource === undefined ? [] : found(pod, resource, true, { action: "delete", certainty: "certain" });
    }),
    ...withoutDevice.flatMap(({ pod, resource, certainty, awaitingPlugin }) =>
      found(pod, resource, !awaitingPlugin, { action: "evict", certainty }),
    ),
  ];
}

/** For a pod that has been removed. The pod's own Event is soon hard to find, so the node gets one too. */
export function recoveryEvents(each: Recovery): PlannedEvent[] {
  const { pod, action } = each;
  const [reason, done] =
    action === "delete" ? ["RefusedPodDeleted", "Deleted"] : ["PodWithoutDeviceEvicted", "Evicted"];
  const note = `${done} ${podId(pod)} of ${pod.replacedBy}, since ${describeRecovery(each)}, which ${pod.nodeName} has again`;
  return [
    { pod, type: "Warning", reason, note },
    { type: "Warning", reason, note },
  ];
}
