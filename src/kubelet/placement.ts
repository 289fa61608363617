import { own } from "../model/collections.ts";
import type { Node } from "../model/node.ts";
import type { AffinityTerm, Placement } from "../model/pod.ts";
import { meets, type Requirement } from "../model/selector.ts";

export interface Unmet {
  readonly requirement: Requirement;
  /** A requirement on the node's name rather than on a label. */
  readonly isField: boolean;
  readonly actual: string | undefined;
}

/** A starting kubelet writes these labels again, in a race with its admission of pods. */
const KUBELET_LABELS = [
  "kubernetes.io/hostname",
  "kubernetes.io/os",
  "kubernetes.io/arch",
  "beta.kubernetes.io/os",
  "beta.kubernetes.io/arch",
];

export const kubeletMayRestore = ({ requirement, isField }: Unmet): boolean =>
  !isField && KUBELET_LABELS.includes(requirement.key);

function unmetIn({ matchExpressions = [], matchFields = [] }: AffinityTerm, node: Node): Unmet[] {
  const unmet: Unmet[] = [];
  for (const requirement of matchExpressions) {
    const actual = own(node.labels, requirement.key);
    if (!meets(requirement, actual)) unmet.push({ requirement, isField: false, actual });
  }
  for (const requirement of matchFields) {
    if (!meets(requirement, node.name)) unmet.push({ requirement, isField: true, actual: node.name });
  }
  return unmet;
}

function effortOf(unmet: Unmet): number {
  if (unmet.isField) return 1e6;
  return kubeletMayRestore(unmet) ? 1 : 1e3;
}

const effort = (unmet: readonly Unmet[]): number => unmet.reduce((sum, item) => sum + effortOf(item), 0);

/**
 * Why a node fails a pod's `nodeSelector` and required affinity, or undefined if it does not. Of the affinity's terms,
 * the one that is easiest to meet is given. An empty term matches no node, so the list can be empty.
 */
export function unmetPlacement({ nodeSelector, affinity }: Placement, node: Node): Unmet[] | undefined {
  const unmet = unmetIn({ matchExpressions: nodeSelector }, node);
  if (affinity) {
    const [closest] = affinity
      .filter((term) => term.matchExpressions?.length || term.matchFields?.length)
      .map((term) => unmetIn(term, node))
      .sort((a, b) => effort(a) - effort(b));
    if (!closest) return [];
    unmet.push(...closest);
  }
  return unmet.length > 0 ? unmet : undefined;
}
