import { unmetPlacement } from "../kubelet/placement.ts";
import type { Node } from "../model/node.ts";
import type { Placement } from "../model/pod.ts";
import { type Taint, type Toleration, tolerates } from "../model/taint.ts";
import type { DaemonSet } from "../model/workload.ts";
import { isGateTaint, OWN_TAINT_VALUE } from "../plan/state/gate-taint.ts";

/** The taint has no value when the kubelet registers it, and restock's own when restock adds it. */
export const toleratesGate = (tolerations: readonly Toleration[], key: string): boolean =>
  ["", OWN_TAINT_VALUE].every((value) => tolerates(tolerations, { key, value, effect: "NoSchedule" }));

export const gateToleration = (key: string): string => `{key: ${key}, operator: Exists, effect: NoSchedule}`;

/** Whether a pod's selectors and tolerations suit a node, once the node's passing taints are gone. */
export function wouldBeScheduledOn(placement: Placement, node: Node): boolean {
  // The node controller's taints come and go, and DaemonSet pods are given tolerations for most of them.
  const isLasting = (taint: Taint) =>
    !isGateTaint(taint) &&
    taint.effect !== "PreferNoSchedule" &&
    !/^node\.(cloudprovider\.)?kubernetes\.io\//.test(taint.key);
  return (
    node.taints.filter(isLasting).every((taint) => tolerates(placement.tolerations, taint)) &&
    !unmetPlacement(placement, node)
  );
}

/** The DaemonSets that would run on a node but for a gate. If one of them brings a resource, the gate cannot open. */
export function keptOff(daemonSets: readonly DaemonSet[], node: Node, key: string): string[] {
  return daemonSets
    .filter((daemonSet) => !toleratesGate(daemonSet.tolerations, key) && wouldBeScheduledOn(daemonSet, node))
    .map(({ id }) => id);
}
