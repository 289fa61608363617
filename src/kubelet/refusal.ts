import { isExtendedName } from "../model/names.ts";
import type { Node } from "../model/node.ts";
import type { HostPort, Pod } from "../model/pod.ts";
import type { Taint } from "../model/taint.ts";
import type { KubeletChange } from "./change.ts";
import type { Unmet } from "./placement.ts";

export const NODE_EVENTS = ["restart", "reboot", "reimage"] as const;
export type NodeEvent = (typeof NODE_EVENTS)[number];

/** Who writes an extended resource. It decides whether a low value is fatal (`advertised`) or harmless (`plugin`). */
export type ResourceWriter = "advertised" | "plugin" | "unknown";

export interface Shortage {
  readonly kind: "resource";
  readonly name: string;
  readonly requested: number;
  readonly allocatable: number;
  readonly used: number;
  readonly doubt: "order" | "writer" | "reservation" | undefined;
  /** The pod is critical, and `used` is what remains after every eviction that the kubelet may make for it. */
  readonly afterEvictions: boolean;
}

/** The kubelet has to ask the plugin for a container's device, and the plugin may not be back yet. */
export interface DeviceRace {
  readonly kind: "device";
  readonly name: string;
  readonly container: string;
  readonly why:
    | "waiting"
    | "finished"
    | "restarted"
    | "crash-looping"
    | "reboot"
    | "plugin-is-a-pod"
    | "stand-in"
    | "reimage"
    | "refused-after-reimage";
  /** The container requests 0 of it. */
  readonly isZero: boolean;
  /** At a reboot of a node that has had the stand-in: how its last boot went, or why it does not cover the pod. */
  readonly standIn: string | undefined;
  /** Some pod on the node has no owner, and kubectl drains no such node without `--force`. */
  readonly hasBarePods: boolean;
}

/** The control plane evicts the pod while the node is away. */
export interface Eviction {
  readonly kind: "eviction";
  readonly afterSeconds: number;
  readonly downtimeSeconds: number;
}

export type Cause =
  | Eviction
  | Shortage
  | DeviceRace
  /** `holder` has no device, so none is set aside for it. It is the pod itself, or one that would take this pod's. */
  | { kind: "no-device"; name: string; holder: Pod }
  /** A Node that is made anew lacks this advertised name, and the kubelet does not forgive the pod that. */
  | { kind: "goes-with-node"; name: string; hasBarePods: boolean }
  /** `costs` are the pods, perhaps this one too, that the label edit for what is unmet does not suit. */
  | { kind: "placement"; unmet: readonly Unmet[]; costs: readonly Pod[] }
  /** The pod suits the node now, but something sets the label `key` to `value` whenever the kubelet starts. */
  | { kind: "flipping-label"; key: string; value: string; by: string }
  | { kind: "pressure"; conditions: readonly string[] }
  /** A boot stops the pod's containers, and its restart policy leaves them stopped. */
  | { kind: "never-restarts" }
  /** The kubelet has a shutdown grace period, or may have one, in which it stops the pod for good. */
  | { kind: "shutdown"; isKnown: boolean; hasBarePods: boolean }
  | { kind: "sysctl"; name: string }
  | { kind: "port"; port: HostPort; holder: Pod }
  | { kind: "taint"; taint: Taint; needsFeatureGate: boolean }
  | { kind: "preemption"; name: string; by: Pod };

export interface Refusal {
  readonly pod: Pod;
  /** `possible` where a race or something unseen decides. */
  readonly certainty: "certain" | "possible";
  readonly cause: Cause;
  readonly eviction?: Eviction;
}

export type Finding = Omit<Refusal, "pod">;

/** Whether some pod is sure to be lost. Where only the order among pods is in doubt, one of them still is. */
export function costsAPod({ certainty, cause }: Refusal): boolean {
  if (cause.kind === "resource") return cause.doubt === undefined || cause.doubt === "order";
  return certainty === "certain" || cause.kind === "port" || cause.kind === "preemption";
}

/** The `status.reason` that the kubelet would give the pod or, where it gives none, the pod's phase. */
export function reasonOf(cause: Cause): string {
  switch (cause.kind) {
    case "resource":
      return cause.afterEvictions ? "UnexpectedAdmissionError" : `OutOf${cause.name}`;
    case "no-device":
    case "goes-with-node":
      return `OutOf${cause.name}`;
    case "placement":
    case "flipping-label":
      return "NodeAffinity";
    case "pressure":
      return "Evicted";
    case "eviction":
      return "TaintManagerEviction";
    case "sysctl":
      return "SysctlForbidden";
    case "never-restarts":
      return "Failed";
    case "shutdown":
      return "Terminated";
    case "port":
      return "NodePorts";
    case "taint":
      return "TaintToleration";
    case "device":
      return cause.why === "reimage" ? `OutOf${cause.name}` : "UnexpectedAdmissionError";
    case "preemption":
      return "Preempting";
  }
}

const REFUSED =
  /^(OutOf.+|NodeAffinity|NodePorts|TaintToleration|UnexpectedAdmissionError|TopologyAffinityError|SMTAlignmentError|Preempting|PodFeatureUnsupported|SysctlForbidden)$/;

/** The message tells a refusal for any reason, and a refusal under pressure from an eviction, which has the same reason. */
export const wasRefused = ({ failed, reason = "", message = "" }: Pod): boolean =>
  failed && (REFUSED.test(reason) || message.startsWith("Pod was rejected"));

/**
 * Whether the pod may have failed by its own exit code, whatever its status says. A kubelet before 1.30.5 judges Failed
 * pods again as it starts, and writes its refusal over their status. Only a container that is never restarted can fail
 * its pod.
 */
export const mayHaveExited = ({ failed, runsOnce }: Pod): boolean => failed && runsOnce !== "none";

/** What the kubelet's device manager says when a plugin is away, or has too few healthy devices. */
const DEVICES_AWAY =
  /Allocate failed due to (?:.*cannot allocate (?:unhealthy devices|unregistered device)|requested number of devices unavailable for|unknown Device Plugin) (\S+?)[.,]?(?: |$)/;

/** What it says of a critical pod, for each resource of which no eviction could free enough. */
const NO_ROOM = /\(res: (\S+), q: /g;

function namesInRefusal({ reason = "", message = "" }: Pod): (string | undefined)[] {
  if (reason !== "UnexpectedAdmissionError") return [/^OutOf(.+)/.exec(reason)?.[1]];
  return [DEVICES_AWAY.exec(message), ...message.matchAll(NO_ROOM)].map((match) => match?.[1]);
}

/** The resource for lack of which the kubelet refused the pod, an extended one first. A plugin's own error is no lack. */
export function refusedFor(pod: Pod): string | undefined {
  if (!wasRefused(pod)) return undefined;
  const names = namesInRefusal(pod).filter((name = "") => name === "pods" || pod.requests.has(name));
  return names.find((name = "") => isExtendedName(name)) ?? names[0];
}

/** A start of the kubelet, and all that is known of its node. */
export interface Start {
  readonly node: Node;
  readonly pods: readonly Pod[];
  readonly event: NodeEvent;
  readonly now: number;
  writerOf(resource: string): ResourceWriter;
  /** Whether the pod may be running without its device. */
  lacks(pod: Pod, resource: string): boolean;
  readonly change: KubeletChange;
  /** Whether the pod was at risk when the node was last judged. */
  wasAtRisk(pod: Pod): boolean;
}

/** The pods that may be admitted before the one being judged: `sure` are, `maybe` might be. */
export interface Before {
  readonly sure: readonly Pod[];
  readonly maybe: readonly Pod[];
}
