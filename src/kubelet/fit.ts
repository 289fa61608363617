// Whether a pod's requests fit the node, and what the kubelet evicts to make a critical pod fit.
import { isExtendedName } from "../model/names.ts";
import type { Node } from "../model/node.ts";
import { isBare, type Pod } from "../model/pod.ts";
import type { Before, Finding, Refusal, Shortage, Start } from "./refusal.ts";
import { rulesOf } from "./versions.ts";

/** The kubelet reports the first shortage in this order, and the others after them in no fixed one. */
const FIRST = ["pods", "cpu", "memory", "ephemeral-storage"];

function requestOf(pod: Pod, name: string, { event }: Pick<Start, "event">): number {
  if (name === "pods") return 1;
  return (event === "reimage" ? pod.specRequests : pod.requests).get(name) ?? 0;
}

function sumOf(pods: readonly Pod[], name: string, start: Pick<Start, "event">): number {
  const running = (pod: Pod) => (start.event === "restart" ? (pod.actualRequests.get(name) ?? 0) : 0);
  return pods.reduce((sum, pod) => sum + Math.max(requestOf(pod, name, start), running(pod)), 0);
}

/** Whether, at a restart, the node has enough for all these pods of each resource that the first takes. */
export const fitTogether = (pod: Pod, others: readonly Pod[], { allocatable }: Node): boolean =>
  ["pods", ...pod.requests.keys(), ...pod.actualRequests.keys()].every(
    (name) => sumOf([pod, ...others], name, { event: "restart" }) <= (allocatable.get(name) ?? 0),
  );

/** Whether the node's kubelet admits this pod although an extended name is absent. */
export const forgivesAbsence = (pod: Pod, name: string, node: Node): boolean =>
  rulesOf(node.kubeletVersion).forgivesInitContainers ||
  pod.containers.every(({ role, resources }) => role === "main" || !resources.includes(name));

/** Whether the kubelet holds a low value against the pod. With an unknown writer, there is no telling. */
function isFatal(pod: Pod, name: string, { node, writerOf }: Start): boolean | "unknown" {
  const rules = rulesOf(node.kubeletVersion);
  const isAbsent = !node.allocatable.has(name);
  if (pod.draResources.includes(name)) return !isAbsent && !rules.skipsDraResources;
  if (!isExtendedName(name)) return true;
  const writer = writerOf(name);
  // A plugin's value is raised to what its checkpoint has handed out.
  if (writer === "plugin") return false;
  // A kubelet reports every name in its checkpoint, so an absent one is in none.
  if (isAbsent) return !forgivesAbsence(pod, name, node);
  return writer === "advertised" || "unknown";
}

function shortages(pod: Pod, start: Start, { sure, maybe }: Before): Shortage[] {
  const found: Shortage[] = [];
  for (const name of new Set([...FIRST, ...pod.requests.keys()])) {
    const requested = requestOf(pod, name, start);
    if (requested === 0) continue;
    const allocatable = start.node.allocatable.get(name) ?? 0;
    const atLeast = sumOf(sure, name, start);
    const atMost = atLeast + sumOf(maybe, name, start);
    if (requested + atMost <= allocatable) continue;
    const fatal = isFatal(pod, name, start);
    if (!fatal) continue;
    const byOrder = requested + atLeast <= allocatable ? "order" : undefined;
    const mayFitUnreserved =
      name === "ephemeral-storage" &&
      !rulesOf(start.node.kubeletVersion).reservesStorageAtOnce &&
      requested + atLeast <= (start.node.capacity.get(name) ?? 0);
    const byRace = mayFitUnreserved ? "reservation" : byOrder;
    const doubt = fatal === "unknown" ? "writer" : byRace;
    const used = doubt === "order" ? atMost : atLeast;
    found.push({ kind: "resource", name, requested, allocatable, used, doubt, afterEvictions: pod.critical });
  }
  return found;
}

/** One critical pod evicts another only if both name a priority, and a static pod's mirror does not show whether it does. */
function evicts(critical: Pod, other: Pod): "yes" | "no" | "maybe" {
  if (!other.critical) return "yes";
  if (critical.priority <= other.priority) return "no";
  return critical.static || other.static ? "maybe" : "yes";
}

/** A critical pod is refused only if it would not fit even with all evicted that may be. */
function afterEvictions(critical: Pod, { sure, maybe }: Before): Before {
  const those = (pods: readonly Pod[], answer: string) => pods.filter((pod) => evicts(critical, pod) === answer);
  return { sure: those(sure, "no"), maybe: [...those(maybe, "no"), ...those([...sure, ...maybe], "maybe")] };
}

export const shortageFindings = (pod: Pod, start: Start, before: Before): Finding[] =>
  shortages(pod, start, pod.critical ? afterEvictions(pod, before) : before).map((cause) => ({
    certainty: cause.doubt ? "possible" : "certain",
    cause,
  }));

/** A reimage may or may not recreate the Node, which then has no advertised names when the kubelet admits its pods. */
export function lostWithNode(pod: Pod, { event, node, pods, writerOf }: Start): Finding[] {
  if (event !== "reimage") return [];
  return [...pod.requests.keys()]
    .filter((name) => !forgivesAbsence(pod, name, node) && writerOf(name) === "advertised")
    .map((name) => ({
      certainty: "possible",
      cause: { kind: "goes-with-node", name, hasBarePods: pods.some(isBare) },
    }));
}

/** The pods that may be evicted for a critical one. Which of them are is the kubelet's choice. */
export function victimsOf(critical: Pod, start: Start, before: Before): Refusal[] {
  return shortages(critical, start, before).flatMap(({ name }) =>
    [...before.sure, ...before.maybe]
      .filter((pod) => evicts(critical, pod) !== "no" && requestOf(pod, name, start) > 0)
      .map((pod): Refusal => ({ pod, certainty: "possible", cause: { kind: "preemption", name, by: critical } })),
  );
}
