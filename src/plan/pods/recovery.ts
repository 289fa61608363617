// The pods that a missing resource has left behind. The controller and `restock recover` both ask here.

import type { ValidPolicy } from "../../api/policy.ts";
import { mayHaveExited, refusedFor } from "../../kubelet/refusal.ts";
import { isPaused, isUp, type Node } from "../../model/node.ts";
import { type Pod, podId } from "../../model/pod.ts";
import { isStandingIn } from "../../model/stand-in.ts";
import type { Context } from "../claims/context.ts";
import { policiesOf } from "../claims/ownership.ts";
import type { Effects, PlannedEvent, PolicyProblem } from "../effects.ts";
import type { Values } from "../values/values.ts";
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
  readonly obstacle: "not-replaced" | "may-have-exited" | "not-back" | "paused" | undefined;
  /** Set if the pod is the plugin itself, which is deleted so that it starts afresh. */
  readonly daemonSet?: string;
}

export const OBSTACLES = {
  "not-replaced":
    "no ReplicaSet, ReplicationController, StatefulSet or DaemonSet owns it, so nothing is sure to replace it",
  "may-have-exited": "it has restartPolicy: Never, so its containers may already have failed by themselves",
  "not-back": "restock has not seen the resource come back on the node",
  paused: "the node is paused",
} as const;

/** What keeps a pod where it is, whatever resources its node has. */
export function obstacleToRemoving(pod: Pod, node: Node): Recovery["obstacle"] {
  if (pod.replacedBy === undefined) return "not-replaced";
  if (mayHaveExited(pod)) return "may-have-exited";
  return isPaused(node) ? "paused" : undefined;
}

export function describeRecovery({ action, resource, certainty, daemonSet }: Recovery): string {
  if (daemonSet) return `it is the plugin for ${resource}, and is running but reports no devices`;
  if (action === "delete") return `the kubelet refused it for lack of ${resource}`;
  return `it ${certainty === "certain" ? "runs" : "may be running"} without its ${resource}`;
}

function declaring({ ownership, claims }: Context, name: string): ValidPolicy[] {
  const ofPlugin = policiesOf(ownership.plugins.get(name));
  const lists = ({ spec: { advertise = [], waitFor = [] } }: ValidPolicy) =>
    [...advertise, ...waitFor].some((entry) => entry.name === name);
  return claims.active.map(({ source }) => source).filter((policy) => ofPlugin.includes(policy.name) || lists(policy));
}

/** A resource is back only if it is in all of `values`. */
export function recoverable(
  context: Context,
  values: readonly Pick<Values, "node">[],
  withoutDevice: readonly MissingDevice[],
): Recovery[] {
  const { node, pods, refused = [] } = context;
  if (pods.freshness !== "current") return [];
  const hasAgain = (pod: Pod, name: string) =>
    isUp(node) &&
    !isStandingIn(node) &&
    values.every((each) => (each.node.allocatable.get(name) ?? 0) >= (pod.requests.get(name) ?? 1));
  const found = (pod: Pod, resource: string, isBack: boolean, more: Pick<Recovery, "action" | "certainty">) => {
    const policies = declaring(context, resource);
    // Only a policy says what a refused pod's node should have.
    if ((policies.length === 0 && more.action === "delete") || pod.terminating) return [];
    const obstacle = obstacleToRemoving(pod, node) ?? (isBack && hasAgain(pod, resource) ? undefined : "not-back");
    return [{ pod, resource, policies, ...more, obstacle } satisfies Recovery];
  };
  return [
    ...[...pods.items, ...refused].flatMap((pod) => {
      const resource = refusedFor(pod);
      return resource === undefined ? [] : found(pod, resource, true, { action: "delete", certainty: "certain" });
    }),
    ...withoutDevice.flatMap(({ pod, resource, certainty, awaitingPlugin }) =>
      found(pod, resource, !awaitingPlugin, { action: "evict", certainty }),
    ),
  ];
}

function tellOf(each: Recovery): [reason: string, note: string] {
  const { pod, action, daemonSet } = each;
  const why = describeRecovery(each);
  if (daemonSet) return ["PluginRestarted", `Deleted ${podId(pod)} on ${pod.nodeName} to restart it, since ${why}`];
  const what = `${podId(pod)} of ${pod.replacedBy}, since ${why}, and ${pod.nodeName} now has that resource again`;
  return action === "delete"
    ? ["RefusedPodDeleted", `Deleted ${what}`]
    : ["PodWithoutDeviceEvicted", `Evicted ${what}`];
}

/** For a pod that has been removed. The pod's own Event is soon hard to find, so the node gets one too. */
export function recoveryEvents(each: Recovery): PlannedEvent[] {
  const { pod } = each;
  const [reason, note] = tellOf(each);
  return [
    { pod, type: "Warning", reason, note },
    { type: "Warning", reason, note },
  ];
}

export const notRecovered = (each: Recovery, why: string): PolicyProblem[] =>
  each.policies.map(({ name }) => ({
    policy: name,
    problem: {
      resource: each.resource,
      reason: "NotRecovered",
      message: `${podId(each.pod)} was not removed, although ${describeRecovery(each)}: ${why}`,
    },
  }));

function problemsOf(each: Recovery): PolicyProblem[] {
  // While the resource is away, that is the problem.
  if (each.obstacle === "not-back") return [];
  if (each.obstacle) return notRecovered(each, OBSTACLES[each.obstacle]);
  return each.certainty === "certain"
    ? []
    : notRecovered(
        each,
        "that is not certain; look in the container, and if the device is missing, run restock recover --possible",
      );
}

const ASKED_BY = { delete: "deleteRefusedPods", evict: "evictPodsWithoutDevice" } as const;

/** Picks the pods that the policies have restock remove once the plan is written, and reports those that it may not. */
export function planRecovery(
  context: Context,
  values: Values,
  withoutDevice: readonly MissingDevice[],
): Effects & { readonly recoveries: readonly Recovery[] } {
  if (context.claims.active.every(({ source }) => !source.spec.recovery)) return { recoveries: [] };
  const asked = recoverable(context, [values], withoutDevice)
    .map((each) => ({ ...each, policies: each.policies.filter(({ spec }) => spec.recovery?.[ASKED_BY[each.action]]) }))
    .filter(({ policies }) => policies.length > 0);
  return {
    recoveries: asked.filter(({ obstacle, certainty }) => !obstacle && certainty === "certain"),
    problems: asked.flatMap(problemsOf),
  };
}
