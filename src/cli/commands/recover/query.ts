import { refusedFor, wasRefused } from "../../../kubelet/refusal.ts";
import type { Node } from "../../../model/node.ts";
import { type Pod, podId } from "../../../model/pod.ts";
import { clip } from "../../../model/text.ts";
import {
  assess,
  describeRecovery,
  OBSTACLES,
  obstacleToRemoving,
  type PlanInput,
  type PlannedEvent,
  type Recovery,
  recoverable,
  recoveryEvents,
} from "../../../plan/index.ts";

/** A pod that the command is for. */
export interface Leftover extends Pick<Recovery, "pod" | "action" | "certainty"> {
  readonly node: Node;
  /** The resource that it lacked, if that is why. */
  readonly resource: string | null;
  readonly why: string;
  /** Why it is not removed. */
  readonly whyLeft: string | undefined;
  /** To send once it is removed. */
  readonly events: readonly PlannedEvent[];
}

/** A Failed pod that neither a refusal nor a shutdown ended. */
export interface OtherFailedPod {
  readonly node: string;
  readonly namespace: string;
  readonly name: string;
  readonly message: string;
}

export interface Leftovers {
  readonly found: readonly Leftover[];
  readonly others: readonly OtherFailedPod[];
}

/** The pods that recovery is for on this node, whatever its policies' `recovery` says, and `possible` ones too. */
export function recover(input: PlanInput): Recovery[] {
  const { context, planned, withoutDevice } = assess(input);
  // A value counts only if the node has it now, and it is not about to be stripped.
  return recoverable(context, [input, planned], withoutDevice);
}

function ofDeclared(node: Node, each: Recovery, takesPossible: boolean): Leftover {
  const { pod, action, certainty, resource, obstacle } = each;
  const unproven =
    certainty === "certain" || takesPossible
      ? undefined
      : "that is not certain; look in the container, and pass --possible to evict it";
  const whyLeft = obstacle ? OBSTACLES[obstacle] : unproven;
  return { node, pod, action, certainty, resource, why: describeRecovery(each), whyLeft, events: recoveryEvents(each) };
}

function whyEnded(pod: Pod): string {
  if (pod.shutDown) return "a shutdown of the node ended it";
  const resource = refusedFor(pod);
  if (resource !== undefined) return `the kubelet refused it for lack of ${resource}`;
  return `the kubelet refused it${pod.reason ? ` (${clip(pod.reason, 100)})` : ""}`;
}

/** No policy says what such a pod's node should have, so there is nothing to wait for. */
function ofUndeclared(node: Node, pod: Pod): Leftover {
  const why = whyEnded(pod);
  const obstacle = obstacleToRemoving(pod, node);
  const note = `Deleted ${podId(pod)} of ${pod.replacedBy}, since ${why}`;
  const event = { type: "Warning", reason: "RefusedPodDeleted", note } as const;
  return {
    node,
    pod,
    action: "delete",
    certainty: "certain",
    resource: refusedFor(pod) ?? null,
    why,
    whyLeft: obstacle && OBSTACLES[obstacle],
    events: [{ ...event, pod }, event],
  };
}

function ofOther({ nodeName, namespace, name, reason }: Pod): OtherFailedPod {
  const message = reason
    ? `it failed as ${clip(reason, 100)}, so the kubelet did not refuse it and no shutdown ended it`
    : "its containers exited; nothing shows that the kubelet refused it or a shutdown ended it";
  return { node: nodeName, namespace, name, message };
}

/** Every Failed or shut-down pod of the node that is not being deleted already, and the pods that run without their device. */
export function leftovers(input: PlanInput, { possible = false } = {}): Leftovers {
  const { node, pods } = input;
  const declared = recover(input);
  const covered = new Set(declared.map(({ pod }) => pod));
  const failed = (pods.items ?? []).filter(
    (pod) => (pod.failed || pod.shutDown) && !pod.terminating && !covered.has(pod),
  );
  const isLeftover = (pod: Pod) => wasRefused(pod) || pod.shutDown;
  return {
    found: [
      ...declared.map((each) => ofDeclared(node, each, possible)),
      ...failed.filter(isLeftover).map((pod) => ofUndeclared(node, pod)),
    ],
    others: failed.filter((pod) => !isLeftover(pod)).map(ofOther),
  };
}
