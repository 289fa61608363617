import { unmetPlacement } from "../kubelet/placement.ts";
import type { Node } from "../model/node.ts";
import type { Placement, Pod } from "../model/pod.ts";
import { isGateTaint, OWN_TAINT_VALUE, type Taint, type Toleration, tolerates } from "../model/taint.ts";
import type { DaemonSet } from "../model/workload.ts";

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

const isKeptOff = (placement: Placement, node: Node, key: string): boolean =>
  !toleratesGate(placement.tolerations, key) && wouldBeScheduledOn(placement, node);

/** The DaemonSets that would run on a node but for a gate. If one of them brings a resource, the gate cannot open. */
export function keptOff(daemonSets: readonly DaemonSet[], node: Node, key: string): string[] {
  return daemonSets.filter((daemonSet) => isKeptOff(daemonSet, node, key)).map(({ id }) => id);
}

export const daemonSetIdOf = ({ daemon }: Pod, daemonSets: readonly DaemonSet[]): string | undefined =>
  daemonSets.find(({ id }) => id === daemon?.daemonSet)?.id;

/** The pods of DaemonSets and device plugins that are on the node, and whose replacements a gate would keep off. */
export function wouldNotReturn(daemonSets: readonly DaemonSet[], node: Node, pods: readonly Pod[], key: string): Pod[] {
  const ids = keptOff(daemonSets, node, key);
  return pods.filter((pod) => {
    if (pod.stage === "finished" || pod.terminating || pod.static) return false;
    // A replacement is made from the template, which may have gained the toleration since.
    const id = daemonSetIdOf(pod, daemonSets);
    return id === undefined ? pod.isDevicePlugin && !toleratesGate(pod.tolerations, key) : ids.includes(id);
  });
}
