import type { NodeEvent, Refusal } from "../kubelet/refusal.ts";
import { doubtAbout } from "../kubelet/versions.ts";
import { sortedSet } from "../model/collections.ts";
import type { Node } from "../model/node.ts";
import { contextOf, type PlanInput } from "../plan/context.ts";
import { refusalsAt } from "../plan/state/at-risk.ts";

const NEVER_CHECKED = [
  "NUMA alignment and the CPU and memory managers",
  "a change of the kubelet's version or configuration",
  "sysctls, AppArmor and other features of the machine",
  "the kubelet's device checkpoint",
  "disk, memory or PID pressure as the kubelet starts",
];

export const unknownKubelets = (nodes: readonly Node[]): string[] =>
  sortedSet(nodes.flatMap(({ kubeletVersion }) => doubtAbout(kubeletVersion) ?? []));

/** What the API cannot show, and the kubelets whose rules are not known. */
export const unchecked = (nodes: readonly Node[]): string[] => [...NEVER_CHECKED, ...unknownKubelets(nodes)];

export interface Preflight {
  readonly name: string;
  readonly verdict: "safe" | "possible" | "unsafe";
  readonly refusals: readonly Refusal[];
}

/** What an event would cost on the node as it is now. The policies serve only to tell who writes each resource. */
export function preflight(input: PlanInput, event: NodeEvent): Preflight {
  const { name } = input.node;
  const refusals = refusalsAt(contextOf(input), event);
  if (refusals.length === 0) return { name, verdict: "safe", refusals };
  return { name, verdict: refusals.some(({ certainty }) => certainty === "certain") ? "unsafe" : "possible", refusals };
}
