// What the pod of a plugin's `daemonSet` is doing on a node. A policy's problems and `restock status` both ask here.
// The answer is never written to the node, since it changes with each turn of a crash loop.

import type { ValidPolicy } from "../../api/policy.ts";
import { unmetPlacement } from "../../kubelet/placement.ts";
import type { Activity } from "../../model/daemon.ts";
import { covers } from "../../model/names.ts";
import { isDown, type Node, namesOn } from "../../model/node.ts";
import { type Placement, type Pod, podId } from "../../model/pod.ts";
import { describeRequirement } from "../../model/selector.ts";
import { describeTaint, untoleratedTaints } from "../../model/taint.ts";
import { someOf } from "../../model/text.ts";
import { timestamp } from "../../model/time.ts";
import type { Problem } from "../effects.ts";
import type { PlanInput } from "../input.ts";
import { isPositive, valueOn } from "../values/change.ts";

export interface PluginPod {
  readonly daemonSet: string;
  readonly pod: Pod | undefined;
  /** `silent`: it runs, and the node has none of the name. `absent`: it has no pod here, and nothing shows why. */
  readonly state:
    | "no-daemonset"
    | "not-selected"
    | "kept-off"
    | "absent"
    | "node-down"
    | "terminating"
    | "silent"
    | Activity["kind"];
  readonly message: string;
}

type Answer = Pick<PluginPod, "state" | "message">;
type Surroundings = Pick<PlanInput, "pods" | "daemonSets">;

/** The DaemonSet's pods that have not finished, the one that is to stay first. */
export const podsOfDaemonSet = (pods: readonly Pod[], id: string): Pod[] =>
  pods
    .filter(({ daemon, stage }) => daemon?.daemonSet === id && stage !== "finished")
    .sort((a, b) => Number(a.terminating) - Number(b.terminating) || b.createdAt - a.createdAt);

/** Why a new pod would not be put on the node. The message has the DaemonSet as its subject. */
export function whyNotPlaced(placement: Placement, node: Node): Answer | undefined {
  const unmet = unmetPlacement(placement, node)?.map(({ requirement }) => describeRequirement(requirement));
  if (unmet) {
    const needs = unmet.length > 0 ? `: it requires ${someOf(unmet, 3)}` : "";
    return { state: "not-selected", message: `does not select this node${needs}` };
  }
  const taints = untoleratedTaints(placement.tolerations, node.taints).map(describeTaint);
  return taints.length > 0
    ? { state: "kept-off", message: `is kept off this node, since it does not tolerate the taint ${someOf(taints, 3)}` }
    : undefined;
}

function whyAbsent(id: string, node: Node, { daemonSets }: Surroundings): Answer {
  if (daemonSets === undefined || daemonSets === "pending")
    return { state: "absent", message: "has no pod on this node" };
  const daemonSet = daemonSets.find((each) => each.id === id);
  if (!daemonSet) return { state: "no-daemonset", message: "does not exist" };
  return (
    whyNotPlaced(daemonSet, node) ?? {
      state: "absent",
      message: "should run on this node, but has no pod there; see its Events, or those of its Pending pod",
    }
  );
}

function describeActivity(activity: Activity, { runningSince = 0 }: Pod): string {
  switch (activity.kind) {
    case "running":
      return `has been running since ${timestamp(runningSince)}`;
    case "not-started":
      return "has not been started by the kubelet";
    case "creating":
      return "is pulling its image or mounting its volumes";
    case "initializing":
      return `is waiting for its init container ${activity.container} to finish`;
    case "init-not-started":
      return `has not started its init container ${activity.container}, though those before it have finished; see its Events`;
    case "pull-failed":
      return `cannot pull the image ${activity.image} (${activity.reason})`;
    case "crash-looping":
      return `is crash-looping: its container ${activity.container} ${activity.exitCode === undefined ? "keeps stopping" : `exited with code ${activity.exitCode}`}`;
    case "blocked":
      return `cannot start its container ${activity.container} (${activity.why})`;
  }
}

function whatItDoes(pod: Pod, activity: Activity, isReported: boolean): Answer {
  if (pod.terminating) return { state: "terminating", message: "is being deleted" };
  const message = describeActivity(activity, pod);
  return activity.kind === "running" && !isReported
    ? { state: "silent", message: `${message}, but has reported no device to the kubelet` }
    : { state: activity.kind, message };
}

/** For a name or a pattern of the policy's. Undefined if its entry has no `daemonSet`, or the pods are not known. */
export function pluginPodOf(
  { spec: { devicePlugins = [] } }: ValidPolicy,
  name: string,
  node: Node,
  surroundings: Surroundings,
): PluginPod | undefined {
  const daemonSet =
    devicePlugins.find((entry) => entry.name === name)?.daemonSet ??
    devicePlugins.find((entry) => entry.daemonSet && covers(entry.name, name))?.daemonSet;
  const { items } = surroundings.pods;
  if (daemonSet === undefined || !items) return undefined;
  const [pod] = podsOfDaemonSet(items, daemonSet);
  if (isDown(node)) return { daemonSet, pod, state: "node-down", message: "the node is down, so no plugin can report" };
  const isReported = namesOn(node).some((each) => covers(name, each) && isPositive(valueOn(node, each)));
  const { state, message } = pod?.daemon
    ? whatItDoes(pod, pod.daemon.activity, isReported)
    : whyAbsent(daemonSet, node, surroundings);
  const subject = pod ? `pod ${podId(pod)}` : `DaemonSet ${daemonSet}`;
  return { daemonSet, pod, state, message: `the plugin's ${subject} ${message}` };
}

/** Adds what the plugin's pod is doing to a problem that it may be the cause of. */
export function withCause(problem: Problem, policy: ValidPolicy, node: Node, surroundings: Surroundings): Problem {
  if (problem.reason !== "ResourceMissing" && problem.reason !== "NeverReported") return problem;
  const found = pluginPodOf(policy, problem.resource, node, surroundings);
  return found ? { ...problem, cause: found.message } : problem;
}
