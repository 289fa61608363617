import type { NodeEvent, Refusal } from "../../../kubelet/refusal.ts";
import { doubtAbout } from "../../../kubelet/versions.ts";
import { sortedSet } from "../../../model/collections.ts";
import type { Node } from "../../../model/node.ts";
import { isDaemon } from "../../../model/pod.ts";
import { contextOf, type PlanInput, refusalsAt } from "../../../plan/index.ts";

const NEVER_CHECKED = [
  "NUMA alignment and the CPU and memory managers",
  "a change of the kubelet's version or configuration",
  "sysctls, AppArmor and other features of the machine",
  "the kubelet's device checkpoint, which has nothing for a pod that started before its resource had a plugin",
  "disk, memory or PID pressure that the node does not report yet",
];

export const unknownKubelets = (nodes: readonly Node[]): string[] =>
  sortedSet(nodes.flatMap(({ kubeletVersion }) => doubtAbout(kubeletVersion) ?? []));

/** What the API cannot show, and the kubelets whose rules are not known. */
export const unchecked = (nodes: readonly Node[]): string[] => [...NEVER_CHECKED, ...unknownKubelets(nodes)];

export interface Preflight {
  readonly name: string;
  readonly verdict: "safe" | "possible" | "unsafe";
  readonly refusals: readonly Refusal[];
  /** Those of `refusals` that do not count towards the verdict. */
  readonly excused: readonly Refusal[];
}

function verdictOn(refusals: readonly Refusal[]): Preflight["verdict"] {
  if (refusals.length === 0) return "safe";
  return refusals.some(({ certainty }) => certainty === "certain") ? "unsafe" : "possible";
}

/** What an event would cost on the node as it is now. The policies serve only to tell who writes each resource. */
export function preflight(input: PlanInput, event: NodeEvent): Preflight {
  const refusals = refusalsAt(contextOf(input), event);
  // A boot stops a DaemonSet's pods in any case, and no drain moves them, so a drained node could never pass.
  const excused = refusals.filter(({ pod }) => event !== "restart" && isDaemon(pod));
  const verdict = verdictOn(refusals.filter((refusal) => !excused.includes(refusal)));
  return { name: input.node.name, verdict, refusals, excused };
}
