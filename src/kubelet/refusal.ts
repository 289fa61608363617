import type { HostPort, Pod } from "../model/pod.ts";
import type { Taint } from "../model/taint.ts";
import type { Unmet } from "./placement.ts";

export const NODE_EVENTS = ["restart", "reboot", "reimage"] as const;
export type NodeEvent = (typeof NODE_EVENTS)[number];

/** Who writes an extended resource. It decides whether a low value is fatal (`advertised`) or harmless (`plugin`). */
export type ResourceWriter = "advertised" | "plugin" | "unknown";

export type Cause =
  | { kind: "resource"; name: string; requested: number; allocatable: number; used: number; doubt?: "order" | "writer" }
  | { kind: "placement"; unmet: readonly Unmet[] }
  | { kind: "port"; port: HostPort; holder: Pod }
  | { kind: "taint"; taint: Taint }
  | { kind: "device"; name: string; event: NodeEvent }
  | { kind: "preemption"; name: string; by: Pod };

export interface Refusal {
  readonly pod: Pod;
  /** `possible` where a race or something unseen decides. */
  readonly certainty: "certain" | "possible";
  readonly cause: Cause;
}

/** The `status.reason` that the kubelet would give the pod. */
export function reasonOf(cause: Cause): string {
  switch (cause.kind) {
    case "resource":
      return `OutOf${cause.name}`;
    case "placement":
      return "NodeAffinity";
    case "port":
      return "NodePorts";
    case "taint":
      return "TaintToleration";
    case "device":
      return cause.event === "reimage" ? `OutOf${cause.name}` : "UnexpectedAdmissionError";
    case "preemption":
      return "Preempting";
  }
}

const REFUSED =
  /^(OutOf.+|NodeAffinity|NodePorts|TaintToleration|UnexpectedAdmissionError|TopologyAffinityError|SMTAlignmentError|Preempting)$/;

export const wasRefused = (pod: Pod): boolean => pod.stage === "finished" && REFUSED.test(pod.reason ?? "");
