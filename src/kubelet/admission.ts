// What a starting kubelet does with the pods bound to its node. The rules are those of `pkg/kubelet/lifecycle`,
// `preemption`, `eviction` and `cm/devicemanager`; docs/reference/kubelet.md sums them up. No kubelet in the tests has
// pod-level resize, `Gt` and `Lt` tolerations or a container's own restart policy, so those rest on the source alone.

import { compareText, groupBy, own } from "../model/collections.ts";
import { asksForAny } from "../model/container.ts";
import { isKubeletsOwn } from "../model/kubelet-names.ts";
import type { Node } from "../model/node.ts";
import { type HostPort, hasStarted, isBare, isDaemon, type Pod, podId } from "../model/pod.ts";
import { compares, tolerates } from "../model/taint.ts";
import { shutsDownGracefully } from "./change.ts";
import { deviceFindings } from "./devices.ts";
import { lostWithNode, shortageFindings, victimsOf } from "./fit.ts";
import { flipsAgainst, isUnsuitedBy, kubeletMayRestore, labelEdits, unmetPlacement } from "./placement.ts";
import type { Eviction } from "./refusal.ts";
import { type Before, costsAPod, type Finding, type Refusal, type Start } from "./refusal.ts";
import { rulesOf } from "./versions.ts";

function misplacement(pod: Pod, { node, pods }: Start): Finding[] {
  const unmet = unmetPlacement(pod, node);
  if (!unmet)
    return flipsAgainst(pod, node).map((flip) => ({
      certainty: "possible",
      cause: { kind: "flipping-label", ...flip },
    }));
  const isRace = unmet.length > 0 && unmet.every(kubeletMayRestore);
  const others = pods.filter((other) => other !== pod && other.stage !== "finished" && !other.terminating);
  const costs = [pod, ...others].filter((other) => isUnsuitedBy(labelEdits(unmet), other, node));
  return [{ certainty: isRace ? "possible" : "certain", cause: { kind: "placement", unmet, costs } }];
}

const collide = (a: HostPort, b: HostPort): boolean =>
  a.port === b.port && a.protocol === b.protocol && (a.ip === b.ip || a.ip === "0.0.0.0" || b.ip === "0.0.0.0");

function takenPorts(pod: Pod, { node }: Start, others: readonly Pod[], certainty: Finding["certainty"]): Finding[] {
  const portsOf = ({ hostPorts }: Pod) =>
    hostPorts.filter(({ ofSidecar }) => !ofSidecar || rulesOf(node.kubeletVersion).countsSidecarPorts);
  return portsOf(pod).flatMap((port) => {
    const holder = others.find((other) => portsOf(other).some((held) => collide(port, held)));
    return holder ? [{ certainty, cause: { kind: "port", port, holder } }] : [];
  });
}

function untolerated(pod: Pod, { node }: Start): Finding[] {
  if (pod.static) return [];
  const plain = () => pod.tolerations.filter((toleration) => !compares(toleration));
  return node.taints
    .filter((taint) => taint.effect === "NoExecute" && !tolerates(plain(), taint))
    .map((taint) => {
      const needsFeatureGate = tolerates(pod.tolerations, taint);
      return {
        certainty: needsFeatureGate ? "possible" : "certain",
        cause: { kind: "taint", taint, needsFeatureGate },
      };
    });
}

const SAFE_SYSCTLS =
  /^(kernel\.shm_rmid_forced|net\.ipv4\.(ip_(local_port_range|local_reserved_ports|unprivileged_port_start)|ping_group_range|tcp_(syncookies|fin_timeout|keepalive_(time|intvl|probes))))$/;

/** The running kubelet has allowed the pod's sysctls, so only a new configuration can forbid one. */
function forbiddenSysctls({ sysctls }: Pod, { node, change: { config } }: Start): Finding[] {
  if (!config) return [];
  const dotted = (name: string) => name.replaceAll("/", ".");
  const allowed = [
    ...config.allowedUnsafeSysctls.map(dotted),
    ...(rulesOf(node.kubeletVersion).allowsTcpBuffers ? ["net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem"] : []),
  ];
  const isAllowed = (name: string) =>
    SAFE_SYSCTLS.test(name) ||
    allowed.some((each) => (each.endsWith("*") ? name.startsWith(each.slice(0, -1)) : each === name));
  return sysctls
    .filter((name) => !isAllowed(dotted(name)))
    .map((name) => ({ certainty: "certain", cause: { kind: "sysctl", name } }));
}

/** The surest finding, and of those the first. */
const surest = (found: readonly Refusal[]): Refusal | undefined =>
  found.find(({ certainty }) => certainty === "certain") ?? found.find(costsAPod) ?? found[0];

/** The rules are in the order in which the kubelet meets them. */
function judge(pod: Pod, start: Start, before: Before): Refusal | undefined {
  const shortages = shortageFindings(pod, start, before);
  const misfits = [
    ...misplacement(pod, start),
    ...takenPorts(pod, start, before.sure, "certain"),
    ...takenPorts(pod, start, before.maybe, "possible"),
    ...untolerated(pod, start),
  ];
  const findings = [
    ...forbiddenSysctls(pod, start),
    ...deviceFindings(pod, start, before),
    ...(pod.critical ? [...misfits, ...shortages] : [...shortages, ...misfits]),
    ...lostWithNode(pod, start),
  ];
  return surest(findings.map((finding) => ({ pod, ...finding })));
}

/**
 * The kubelet admits in order of creation, which is stamped in seconds, so pods of the same second come in any order.
 * Static pods come from disk, ahead of them all.
 */
const orderOf = (pod: Pod): number => (pod.static ? -1 : pod.createdAt);

/** What the kubelet refuses of these pods, which are in the order of admission. */
function admit(queue: readonly Pod[], start: Start): Map<Pod, Refusal> {
  const found = new Map<Pod, Refusal>();
  const judged: Pod[] = [];
  const earlier = (): Before => ({
    sure: judged.filter((pod) => !found.has(pod) && pod.stage !== "finished"),
    maybe: judged.filter((pod) =>
      found.has(pod) ? found.get(pod)?.certainty === "possible" : pod.stage === "finished",
    ),
  });
  const keepWorse = (refusal: Refusal) => {
    const known = found.get(refusal.pod);
    if (!known || refusal.certainty === "certain" || !costsAPod(known)) found.set(refusal.pod, refusal);
  };

  for (const sameSecond of groupBy(queue, orderOf).values()) {
    const among = (rivals: readonly Pod[], pod: Pod, { sure, maybe }: Before): Before => ({
      sure,
      maybe: [...maybe, ...rivals.filter((rival) => rival !== pod)],
    });
    // Evictions first: the room that they make may go to any pod of the same second.
    const atFirst = earlier();
    const isDoomed = (pod: Pod, before: Before) => judge(pod, start, before)?.certainty === "certain";
    const evictors = sameSecond.filter((pod) => pod.critical && !isDoomed(pod, atFirst));
    for (const pod of evictors) {
      const rivals = sameSecond.filter((rival) => !isDoomed(rival, atFirst));
      victimsOf(pod, start, among(rivals, pod, atFirst)).forEach(keepWorse);
    }
    const before = evictors.length > 0 ? earlier() : atFirst;
    // A pod that is refused even when it goes first takes no share from the rest of its second.
    const rivals = sameSecond.length === 1 ? sameSecond : sameSecond.filter((pod) => !isDoomed(pod, before));
    for (const pod of sameSecond) {
      const refusal = judge(pod, start, among(rivals, pod, before));
      if (refusal) keepWorse(refusal);
    }
    judged.push(...sameSecond);
  }
  return found;
}

// The eviction manager judges each pod before any other rule does, whether or not the pod is running already.

const PRESSURES = ["DiskPressure", "MemoryPressure", "PIDPressure"];
const MEMORY_TAINT = { key: "node.kubernetes.io/memory-pressure", effect: "NoSchedule" };

/** The pressure conditions that the node reports. */
const pressuresOn = ({ otherConditions }: Node): string[] =>
  PRESSURES.filter((type) => own(otherConditions, type) === "True");

/** A critical pod is always admitted. Memory pressure alone refuses only BestEffort pods that do not tolerate it. */
const isRefusedUnder = (pressures: readonly string[], pod: Pod): boolean =>
  !pod.critical &&
  pressures.some((type) => type !== "MemoryPressure" || (pod.bestEffort && !tolerates(pod.tolerations, MEMORY_TAINT)));

/**
 * A pressure condition outlasts its cause, by five minutes as a rule, and a new kubelet measures afresh. So the pods are
 * judged both with the pressure and without, and only a pod that is lost either way is certain to be.
 */
function admitUnderPressure(queue: readonly Pod[], start: Start): Map<Pod, Refusal> {
  const ifEnded = admit(queue, start);
  const conditions = pressuresOn(start.node);
  if (conditions.length === 0) return ifEnded;
  const spared = queue.filter((pod) => !isRefusedUnder(conditions, pod));
  const ifLasting = admit(spared, start);
  for (const pod of queue.filter((each) => !spared.includes(each)))
    ifLasting.set(pod, { pod, certainty: "certain", cause: { kind: "pressure", conditions } });

  const found = new Map<Pod, Refusal>();
  for (const pod of queue) {
    const [ended, lasting] = [ifEnded.get(pod), ifLasting.get(pod)];
    // A cause that stays once the pressure has gone needs a fix of its own, so it is the one to name.
    const refusal = ended && costsAPod(ended) ? ended : (lasting ?? ended);
    const isCertain = ended?.certainty === "certain" && lasting?.certainty === "certain";
    if (refusal) found.set(pod, { ...refusal, certainty: isCertain ? "certain" : "possible" });
  }
  return found;
}

/** Such a pod is admitted, and takes its share, before the kubelet finds that its containers have stopped. */
function endedByBoot(pod: Pod, { event }: Start): Refusal[] {
  if (event === "restart" || pod.runsOnce === "none" || !hasStarted(pod)) return [];
  // After a reimage nothing remembers that a static pod has run.
  if (pod.static && event === "reimage") return [];
  const certainty = pod.runsOnce === "all" && pod.stage === "running" ? "certain" : "possible";
  return [{ pod, certainty, cause: { kind: "never-restarts" } }];
}

/**
 * It is only possible, since the kubelet does not hear of a forced reboot. It makes its static pods anew. Where its
 * configuration is not known, only the pods that nothing would replace are named.
 */
function endedByShutdown(pod: Pod, { event, change, pods }: Start): Refusal[] {
  const isGraceful = shutsDownGracefully(change);
  if (event === "restart" || pod.static || !(isGraceful ?? isBare(pod))) return [];
  return [
    { pod, certainty: "possible", cause: { kind: "shutdown", isKnown: !!isGraceful, hasBarePods: pods.some(isBare) } },
  ];
}

/** The node controller puts these on a node that is away, one after the other. The first toleration that fits counts. */
const AWAY_TAINTS = ["unreachable", "not-ready"].map((name) => ({
  key: `node.kubernetes.io/${name}`,
  effect: "NoExecute",
}));

/** A pod that is replaced and holds no device loses nothing by an eviction. */
function evictionOf(pod: Pod, { event, change: { downtimeSeconds = 0 } }: Start): Eviction | undefined {
  if (event === "restart" || pod.static || isDaemon(pod) || !(isBare(pod) || asksForAny(pod.containers)))
    return undefined;
  const afterSeconds = Math.min(
    ...AWAY_TAINTS.map((taint) => {
      const toleration = pod.tolerations.find((each) => tolerates([each], taint));
      return toleration ? Math.max(0, toleration.tolerationSeconds ?? Infinity) : 0;
    }),
  );
  return afterSeconds < downtimeSeconds ? { kind: "eviction", afterSeconds, downtimeSeconds } : undefined;
}

/** An eviction needs a fix of its own, so it is told beside any other cause. */
function worstFor(pod: Pod, start: Start, atAdmission: Refusal | undefined): Refusal | undefined {
  const worst = surest([atAdmission ?? [], endedByBoot(pod, start), endedByShutdown(pod, start)].flat());
  const eviction = evictionOf(pod, start);
  if (!eviction) return worst;
  return worst ? { ...worst, eviction } : { pod, certainty: "possible", cause: eviction };
}

/** The pods that a start of the kubelet would or could cost, oldest first. */
export function refusals(known: Start): Refusal[] {
  // The kubelet admits a name of its own against the node's value, as it does an advertised one, and asks no plugin.
  const start: Start = {
    ...known,
    writerOf: (name) => (isKubeletsOwn(known.node, name) ? "advertised" : known.writerOf(name)),
  };
  // A static pod that has finished is admitted again too, and takes its share for as long as it then runs.
  const queue = start.pods
    .filter((pod) => pod.static || pod.stage !== "finished")
    .sort((a, b) => orderOf(a) - orderOf(b) || compareText(podId(a), podId(b)));
  const found = admitUnderPressure(queue, start);
  // A pod that is being deleted still takes its share, but losing it is no loss.
  return queue
    .filter((pod) => !pod.terminating && pod.stage !== "finished")
    .flatMap((pod) => worstFor(pod, start, found.get(pod)) ?? []);
}
