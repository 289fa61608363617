import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import type { NodeEvent, ResourceWriter } from "./refusal.ts";

/** A start of the kubelet, and all that is known of its node. */
export interface Start {
  readonly node: Node;
  readonly pods: readonly Pod[];
  readonly event: NodeEvent;
  readonly now: number;
  writerOf(resource: string): ResourceWriter;
  /** Whether the pod may be running without its device. */
  lacks(pod: Pod, resource: string): boolean;
  /** Whether the kubelet stops its pods when the node shuts down. Undefined unless its configuration is known. */
  readonly shutsDownGracefully?: boolean | undefined;
  /** Whether the pod was at risk when the node was last judged. */
  wasAtRisk(pod: Pod): boolean;
}

/** The pods that may be admitted before the one being judged: `sure` are, `maybe` might be. */
export interface Before {
  readonly sure: readonly Pod[];
  readonly maybe: readonly Pod[];
}
