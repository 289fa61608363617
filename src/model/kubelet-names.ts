// What a kubelet reports with no device plugin behind it. Nothing would bring such a value back after a zero.
// The chart's guards have these lists too, in `_helpers.tpl`; a test keeps the two alike.

import { own, type Strings } from "./collections.ts";
import type { Node } from "./node.ts";

/** OpenShift's kubelet writes these only as it registers: for workload partitioning, and for shared CPUs. */
export const KUBELETS_OWN_NAMES: readonly string[] = [
  "management.workload.openshift.io/cores",
  "workload.openshift.io/enable-shared-cpus",
];

/** The label that the virtual-kubelet library gives its nodes, and the one that Liqo gives them. */
export const VIRTUAL_KUBELET_LABELS: Strings = { type: "virtual-kubelet", "liqo.io/type": "virtual-node" };
export const VIRTUAL_KUBELET_TAINT = "virtual-kubelet.io/provider";

export const isKubeletsOwnName = (name: string): boolean => KUBELETS_OWN_NAMES.includes(name);

/** A virtual kubelet runs no device plugins. Its provider makes up every value, whatever the name. */
export const isVirtualKubelet = ({ labels, taints }: Node): boolean =>
  Object.entries(VIRTUAL_KUBELET_LABELS).some(([key, value]) => own(labels, key) === value) ||
  taints.some(({ key }) => key === VIRTUAL_KUBELET_TAINT);

/** Whether this node's kubelet would report the name by itself, so that it is no device plugin's. */
export const isKubeletsOwn = (node: Node, name: string): boolean => isKubeletsOwnName(name) || isVirtualKubelet(node);
