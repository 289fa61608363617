import { type KubeletChange, type Resize, resizesOf, whyWontStart } from "../../../kubelet/change.ts";
import type { NodeEvent, Refusal } from "../../../kubelet/refusal.ts";
import { doubtAbout } from "../../../kubelet/versions.ts";
import { sortedSet } from "../../../model/collections.ts";
import type { Node } from "../../../model/node.ts";
import { isDaemon } from "../../../model/pod.ts";
import { namesOf } from "../../../model/text.ts";
import { assess, type PlanInput } from "../../../plan/index.ts";

const NEVER_CHECKED = [
  "NUMA alignment, and what the CPU and memory managers give each pod",
  "AppArmor and other features of the machine",
  "the kubelet's device checkpoint, which has nothing for a pod that started before its resource had a plugin",
  "disk, memory or PID pressure that the node does not report yet",
];

/** What the question leaves open. */
export interface Question extends KubeletChange {
  /** The nodes and pods come from a file. */
  readonly isOffline?: boolean;
}

const minorOf = (version: string) => /1\.\d+/.exec(version)?.[0];

/** What is not checked because of these nodes or this question, and so is news to the user. The /configz of `unread` is not known. */
export function doubts(
  nodes: readonly Node[],
  { config, version, isOffline }: Question = {},
  unread: readonly Node[] = [],
): string[] {
  const isNewMinor = version && nodes.some(({ kubeletVersion }) => minorOf(kubeletVersion) !== minorOf(version));
  return [
    config && "the kubelet's flags and any drop-in files that were not given, which override its configuration file",
    unread.length > 0 &&
      `${config ? "a change of the CPU or memory manager's policy" : "graceful shutdown"} on ${namesOf(unread, 3)}, whose /configz was not read`,
    config && "whether the file's eviction thresholds put the node under pressure, and its other settings",
    isNewMinor && "all else that a new minor version changes, for which Kubernetes asks that you drain the node",
    isOffline && "pods that the file leaves out, and all that has changed since it was made",
    ...sortedSet(nodes.flatMap(({ kubeletVersion }) => doubtAbout(version ?? kubeletVersion) ?? [])),
  ].filter((doubt) => typeof doubt === "string");
}

/** The parts of the kubelet that are taken to stay as they are. */
export const assumedSame = ({ config, version }: Question): string =>
  [...(version ? [] : ["version"]), ...(config ? [] : ["configuration"])].join(" and ");

/** All that is not checked. */
export function unchecked(nodes: readonly Node[], question: Question = {}, unread: readonly Node[] = []): string[] {
  const same = assumedSame(question).replace(" and ", " or ");
  return [...NEVER_CHECKED, ...(same ? [`a change of the kubelet's ${same}`] : []), ...doubts(nodes, question, unread)];
}

export interface Preflight {
  readonly name: string;
  readonly verdict: "safe" | "possible" | "unsafe";
  readonly refusals: readonly Refusal[];
  /** Those of `refusals` that do not count towards the verdict. */
  readonly excused: readonly Refusal[];
  /** What the new configuration changes of the node's allocatable values. */
  readonly resizes: readonly Resize[];
  /** Why the kubelet would not start at all, if it would not. */
  readonly wontStart: string | undefined;
}

function verdictOn(refusals: readonly Refusal[]): Preflight["verdict"] {
  if (refusals.length === 0) return "safe";
  return refusals.some(({ certainty }) => certainty === "certain") ? "unsafe" : "possible";
}

/** What an event would cost on the node as it is now. The policies serve only to tell who writes each resource. */
export function preflight(input: PlanInput, event: NodeEvent, change: KubeletChange = {}): Preflight {
  const { node } = input;
  const refusals = assess(input).refusalsAt(event, change);
  // A boot stops a DaemonSet's pods in any case, and no drain moves them, so a drained node could never pass.
  const excused = refusals.filter(({ pod }) => event !== "restart" && isDaemon(pod));
  const wontStart = whyWontStart(node, change, event === "reimage");
  const verdict = wontStart ? "unsafe" : verdictOn(refusals.filter((refusal) => !excused.includes(refusal)));
  return { name: node.name, verdict, refusals, excused, resizes: resizesOf(node, change), wontStart };
}
