// What a starting kubelet does with the pods bound to its node. docs/cli.md lists the rules and their source.
import { compareText, groupBy } from "../model/collections.ts";
import { isExtendedName } from "../model/names.ts";
import type { Node } from "../model/node.ts";
import { type HostPort, type Pod, podId } from "../model/pod.ts";
import { tolerates } from "../model/taint.ts";
import { kubeletMayRestore, unmetPlacement } from "./placement.ts";
import type { Cause, NodeEvent, Refusal, ResourceWriter } from "./refusal.ts";

export interface Start {
  readonly node: Node;
  readonly event: NodeEvent;
  writerOf(resource: string): ResourceWriter;
}

type Finding = Omit<Refusal, "pod">;

/** The pods that may be admitted before the one being judged: `sure` are, `maybe` might be. */
interface Before {
  readonly sure: readonly Pod[];
  readonly maybe: readonly Pod[];
}

/** The kubelet reports the first shortage in this order, and the others after them in no fixed one. */
const FIRST = ["pods", "cpu", "memory", "ephemeral-storage"];

const requestOf = (pod: Pod, name: string): number => (name === "pods" ? 1 : (pod.requests.get(name) ?? 0));

const sumOf = (pods: readonly Pod[], name: string): number => pods.reduce((sum, pod) => sum + requestOf(pod, name), 0);

function shortages(pod: Pod, { node, writerOf }: Start, { sure, maybe }: Before): Finding[] {
  const findings: Finding[] = [];
  for (const name of new Set([...FIRST, ...pod.requests.keys()])) {
    const requested = requestOf(pod, name);
    if (requested === 0) continue;
    const allocatable = node.allocatable.get(name) ?? 0;
    const used = sumOf(sure, name);
    const atMost = used + sumOf(maybe, name);
    if (requested + atMost <= allocatable) continue;
    const kind = isExtendedName(name) ? writerOf(name) : "native";
    // An absent extended name is forgiven, and a plugin's value is raised to what its checkpoint has handed out.
    if (kind === "plugin" || (kind !== "native" && !node.allocatable.has(name))) continue;
    const byOrder = requested + used <= allocatable ? "order" : undefined;
    const doubt = kind === "unknown" ? "writer" : byOrder;
    const cause: Cause = {
      kind: "resource",
      name,
      requested,
      allocatable,
      used: doubt === "order" ? atMost : used,
      doubt,
    };
    findings.push({ certainty: doubt ? "possible" : "certain", cause });
  }
  return findings;
}

function misplacement(pod: Pod, node: Node): Finding[] {
  const unmet = unmetPlacement(pod, node);
  if (!unmet) return [];
  const isRace = unmet.length > 0 && unmet.every(kubeletMayRestore);
  return [{ certainty: isRace ? "possible" : "certain", cause: { kind: "placement", unmet } }];
}

const collide = (a: HostPort, b: HostPort): boolean =>
  a.port === b.port && a.protocol === b.protocol && (a.ip === b.ip || a.ip === "0.0.0.0" || b.ip === "0.0.0.0");

function takenPorts(pod: Pod, others: readonly Pod[], certainty: Finding["certainty"]): Finding[] {
  return pod.hostPorts.flatMap((port) => {
    const holder = others.find(({ hostPorts }) => hostPorts.some((held) => collide(port, held)));
    return holder ? [{ certainty, cause: { kind: "port", port, holder } }] : [];
  });
}

function untolerated(pod: Pod, node: Node): Finding[] {
  const taint = node.taints.find((taint) => taint.effect === "NoExecute" && !tolerates(pod.tolerations, taint));
  return taint && !pod.static ? [{ certainty: "certain", cause: { kind: "taint", taint } }] : [];
}

/** Only a container that is still running keeps its device without asking the plugin, which may not be up yet. */
function lostDevices(pod: Pod, { event, writerOf }: Start): Finding[] {
  if (event === "restart" && pod.stage === "running") return [];
  return [...pod.requests.keys()]
    .filter(
      (name) =>
        isExtendedName(name) && (event === "restart" ? writerOf(name) === "plugin" : writerOf(name) !== "advertised"),
    )
    .map((name) => ({ certainty: "possible", cause: { kind: "device", name, event } }));
}

function judge(pod: Pod, start: Start, before: Before): Finding | undefined {
  const findings = [
    ...lostDevices(pod, start),
    ...(pod.critical ? [] : shortages(pod, start, before)),
    ...misplacement(pod, start.node),
    ...takenPorts(pod, before.sure, "certain"),
    ...takenPorts(pod, before.maybe, "possible"),
    ...untolerated(pod, start.node),
  ];
  return findings.find(({ certainty }) => certainty === "certain") ?? findings[0];
}

/** A critical pod that does not fit is admitted by evicting others. Which ones is the kubelet's choice. */
function victimsOf(critical: Pod, start: Start, before: Before): Refusal[] {
  return shortages(critical, start, before).flatMap(({ cause }) =>
    cause.kind === "resource"
      ? [...before.sure, ...before.maybe]
          .filter((pod) => !pod.critical && requestOf(pod, cause.name) > 0)
          .map(
            (pod): Refusal => ({
              pod,
              certainty: "possible",
              cause: { kind: "preemption", name: cause.name, by: critical },
            }),
          )
      : [],
  );
}

/**
 * The pods that a start of the kubelet would or could refuse, oldest first. It admits in order of creation, which is
 * stamped in seconds, so pods of the same second come in any order. Static pods come from disk, ahead of them all.
 */
export function refusals(start: Start, pods: readonly Pod[]): Refusal[] {
  const turnOf = (pod: Pod) => (pod.static ? -1 : pod.createdAt);
  const queue = pods
    .filter(({ stage }) => stage !== "finished")
    .sort((a, b) => turnOf(a) - turnOf(b) || compareText(podId(a), podId(b)));
  const found = new Map<Pod, Refusal>();
  let earlier: Before = { sure: [], maybe: [] };
  for (const turn of groupBy(queue, turnOf).values()) {
    // A pod that is refused even when it goes first takes no share from the rest of its second.
    const rivals = turn.length === 1 ? turn : turn.filter((pod) => judge(pod, start, earlier)?.certainty !== "certain");
    for (const pod of turn) {
      const before = { sure: earlier.sure, maybe: [...earlier.maybe, ...rivals.filter((rival) => rival !== pod)] };
      const finding = judge(pod, start, before);
      if (finding) found.set(pod, { pod, ...finding });
      if (!pod.critical || finding?.certainty === "certain") continue;
      for (const victim of victimsOf(pod, start, before)) if (!found.has(victim.pod)) found.set(victim.pod, victim);
    }
    const judged = [...earlier.sure, ...earlier.maybe, ...turn];
    earlier = {
      sure: judged.filter((pod) => !found.has(pod)),
      maybe: judged.filter((pod) => found.get(pod)?.certainty === "possible"),
    };
  }
  // A pod that is being deleted still takes its share, but losing it is no loss.
  return queue.flatMap((pod) => (pod.terminating ? [] : (found.get(pod) ?? [])));
}
