import { isExtendedName } from "../model/names.ts";
import { isDaemon, type Pod, podId } from "../model/pod.ts";
import { formatAmount } from "../model/quantity.ts";
import { describeRequirement } from "../model/selector.ts";
import { describeTaint } from "../model/taint.ts";
import { someOf } from "../model/text.ts";
import { kubeletMayRestore, labelEdits } from "./placement.ts";
import { type Cause, type DeviceRace, type Eviction, type Refusal, reasonOf, type Shortage } from "./refusal.ts";

/** A command can be run as it is. Advice is for a person to act on. */
export interface Fix {
  readonly kind: "command" | "advice";
  readonly text: string;
}

type Explained = [fact: string, fix: Fix];

const advice = (text: string): Fix => ({ kind: "advice", text });

/** Commands get pasted into a shell, and some of their words come from pod specs. */
const quoted = (word: string): string => (/^[\w./:=-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

const kubectl = (...words: string[]): Fix => ({ kind: "command", text: ["kubectl", ...words.map(quoted)].join(" ") });

const drain = (node: string, hasBarePods: boolean): Fix =>
  kubectl("drain", node, "--ignore-daemonsets", ...(hasBarePods ? ["--force"] : []));

function explainPlacement(node: string, pod: Pod, { unmet, costs }: Extract<Cause, { kind: "placement" }>): Explained {
  if (unmet.length === 0)
    return ["its node affinity matches no node", advice("recreate the pod with an affinity that can be met")];
  const facts = unmet.map(({ requirement, actual }) => {
    const found = actual === undefined ? "no such label" : `${requirement.key}=${actual}`;
    return `it requires ${describeRequirement(requirement)}, and the node has ${found}`;
  });
  if (unmet.every(kubeletMayRestore)) facts.push("the kubelet may write that label back in time");
  if (unmet.some(({ isField }) => isField)) return [facts.join("; "), advice("move the pod to the node it names")];
  if (costs.includes(pod))
    return [
      facts.join("; "),
      advice("give the node labels that meet all that the pod requires, or move the pod first"),
    ];
  const edits = [...labelEdits(unmet)];
  const words = edits.map(([key, value]) => (value === undefined ? `${key}-` : `${key}=${value}`));
  if (costs.length > 0) {
    const cost = `changing the labels (${words.join(" ")}) would kill ${someOf(costs.map(podId), 5)}`;
    return [facts.join("; "), advice(`move the pod first; ${cost}`)];
  }
  const overwrite = unmet.some(
    ({ actual, requirement }) => actual !== undefined && labelEdits(unmet).get(requirement.key) !== undefined,
  );
  return [facts.join("; "), kubectl("label", "node", node, ...words, ...(overwrite ? ["--overwrite"] : []))];
}

/** No drain moves a DaemonSet's pod. */
const moveFirst = (node: string, pod: Pod, hasBarePods: boolean): Fix =>
  isDaemon(pod)
    ? advice("a drain does not move a DaemonSet's pod, so check afterwards that it runs and has its device")
    : drain(node, hasBarePods);

function explainRace(node: string, pod: Pod, cause: DeviceRace): Explained {
  const { name, container, why, isZero, standIn, hasBarePods } = cause;
  const race = "fails if the kubelet checks it before the device plugin is back";
  const itsContainer = (what: string) => `its container ${container} asked for ${name} and ${what}, so the pod ${race}`;
  const holds = isZero
    ? `it requests 0 of ${name}, which the kubelet judges like any other request`
    : `it holds ${name}`;
  const fact = {
    waiting: `it is still waiting for ${name}, and ${race}`,
    finished: itsContainer("has finished"),
    restarted: itsContainer("has restarted, which this kubelet may mistake for stopped"),
    "crash-looping": itsContainer("keeps stopping"),
    reboot: `${holds}, and ${race}`,
    "plugin-is-a-pod": `${holds}, and the kubelet fails it before the device plugin's own pod can start`,
    "stand-in": `${holds}, and lives if the stand-in wins its race with the kubelet (${standIn}), no graceful shutdown ends it, and the node is back in time`,
    reimage: `${holds}, which a reimage takes away: the pod fails if the resource is set to 0 in time, and otherwise starts without its device`,
    "refused-after-reimage": `${holds}, so the stand-in's --refuse-after-reimage fails it`,
  }[why];
  const uncovered = standIn && why !== "stand-in" ? `; the stand-in does not cover it, since ${standIn}` : "";
  if (why === "stand-in") return [fact, advice("drain the node, or accept that risk with --strict=false")];
  if (isZero) return [fact + uncovered, advice(`take the request for ${name} out of its spec, or move the pod first`)];
  return [fact + uncovered, moveFirst(node, pod, hasBarePods)];
}

function explainMissingDevice(pod: Pod, name: string, holder: Pod): Explained {
  const fact =
    holder === pod
      ? `it may be running without its ${name}, so the kubelet has none set aside for it`
      : `${podId(holder)} may be running without its ${name}, and if it is admitted first it takes this pod's share`;
  return [fact, advice(`see whether ${podId(holder)} has its device, and if not, recreate it once the plugin is back`)];
}

function explainShortage({ name, requested, allocatable, used, doubt, afterEvictions }: Shortage): Explained {
  const show = (amount: number) => formatAmount(name, amount);
  const rivals = doubt === "order" ? "pods as old or older" : "older pods";
  const others =
    used > 0 ? `, of which ${rivals}${afterEvictions ? " that it cannot evict" : ""} take ${show(used)}` : "";
  const fact = `it requests ${show(requested)} of ${name}, and the node has ${show(allocatable)} allocatable${others}`;
  const caveat = {
    order: "; the kubelet's order decides which of them fails",
    writer: "; that is harmless if the resource comes from a device plugin, but restock cannot tell whether it does",
    reservation: "; this kubelet may admit it before it subtracts its reserved resources",
    none: "",
  }[doubt ?? "none"];
  const raise = isExtendedName(name)
    ? `advertise at least ${show(requested + used)} of ${name}`
    : `raise the node's allocatable ${name}`;
  return [fact + caveat, advice(`${raise}, or move the pod first`)];
}

const describeEviction = ({ afterSeconds, downtimeSeconds }: Eviction): string =>
  `it is evicted once the node has been away for ${afterSeconds} s; to outlast ${downtimeSeconds} s it needs the toleration {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: ${downtimeSeconds}}, and the same for not-ready`;

function explainCause(node: string, { pod, cause }: Refusal): Explained {
  switch (cause.kind) {
    case "resource":
      return explainShortage(cause);
    case "placement":
      return explainPlacement(node, pod, cause);
    case "flipping-label":
      return [
        `it needs the label ${cause.key} to stay as it is, and ${cause.by} may set that to ${cause.value} while the kubelet starts`,
        advice("move the pod first; if it runs a virtual machine, migrate that"),
      ];
    case "pressure":
      return [
        `the node has ${cause.conditions.join(" and ")}, and a kubelet that starts under pressure fails this pod, even if it is running`,
        advice(`fix the pressure, and wait until the node no longer reports ${cause.conditions.join(" or ")}`),
      ];
    case "never-restarts":
      return [
        `${pod.runsOnce === "all" ? "it" : "a container of it"} has restartPolicy: Never, so it does not start again after the boot`,
        advice("cordon the node, and wait for the pod to finish"),
      ];
    case "shutdown":
      return [
        cause.isKnown
          ? "the kubelet has a shutdown grace period, so it stops this pod for good when the node shuts down"
          : "restock cannot read the kubelet's configuration, and with a shutdown grace period it stops this pod for good",
        isDaemon(pod) ? advice("its DaemonSet replaces it after the boot") : drain(node, cause.hasBarePods),
      ];
    case "eviction":
      return [describeEviction(cause), advice("add that toleration, or move the pod first")];
    case "sysctl":
      return [
        `it sets the sysctl ${cause.name}, which the new configuration does not allow`,
        advice(`add ${cause.name} to allowedUnsafeSysctls, or move the pod first`),
      ];
    case "port":
      return [
        `host port ${cause.port.port}/${cause.port.protocol} is also taken by ${podId(cause.holder)}`,
        advice("move one of the two pods first"),
      ];
    case "taint":
      return [
        cause.needsFeatureGate
          ? `it tolerates the taint ${describeTaint(cause.taint)} only if the kubelet has the feature gate TaintTolerationComparisonOperators`
          : `it does not tolerate the taint ${describeTaint(cause.taint)}`,
        kubectl("taint", "node", node, `${cause.taint.key}:NoExecute-`),
      ];
    case "device":
      return explainRace(node, pod, cause);
    case "no-device":
      return explainMissingDevice(pod, cause.name, cause.holder);
    case "goes-with-node":
      return [
        `an init container or a sidecar requests ${cause.name}, so if the Node is recreated, this kubelet fails the pod before that resource is back`,
        moveFirst(node, pod, cause.hasBarePods),
      ];
    case "preemption":
      return [
        `the critical pod ${podId(cause.by)} needs more ${cause.name} than is free, and the kubelet may evict this pod to make room`,
        advice(`raise the node's allocatable ${cause.name}, or move a pod first`),
      ];
  }
}

/** What is wrong and how to fix it, as a command where there is one. */
export function explain(node: string, refusal: Refusal): { fact: string; fix: Fix; message: string } {
  const [why, fix] = explainCause(node, refusal);
  const { pod, eviction } = refusal;
  const fact = [
    why,
    ...(eviction ? [`also, ${describeEviction(eviction)}`] : []),
    ...(pod.ownerKind === undefined && !pod.static ? ["it has no owner, so nothing will recreate it"] : []),
  ].join("; ");
  return { fact, fix, message: `${fact}. Fix: ${fix.text}` };
}

/** A refusal as the commands give it in JSON. */
export const findingOf = (node: string, refusal: Refusal) => ({
  namespace: refusal.pod.namespace,
  name: refusal.pod.name,
  reason: reasonOf(refusal.cause),
  certainty: refusal.certainty,
  message: explain(node, refusal).message,
});
