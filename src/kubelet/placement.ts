import { own } from "../model/collections.ts";
import type { Node } from "../model/node.ts";
import type { Placement } from "../model/pod.ts";
import type { AffinityTerm } from "../model/raw-pod.ts";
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

/**
 * Labels that another program changes for a while when the kubelet starts. KubeVirt's heartbeat marks the node as
 * unschedulable whenever it finds that its device plugins have yet to register again.
 */
const FLIPPING_LABELS = [{ key: "kubevirt.io/schedulable", value: "false", by: "KubeVirt" }];

/** The flips that would stand between the pod and a node that suits it now. */
export const flipsAgainst = (pod: Placement, node: Node): typeof FLIPPING_LABELS =>
  FLIPPING_LABELS.filter(
    ({ key, value }) => own(node.labels, key) !== undefined && isUnsuitedBy(new Map([[key, value]]), pod, node),
  );

const isTerm = ({ matchExpressions = [], matchFields = [] }: AffinityTerm): boolean =>
  matchExpressions.length + matchFields.length > 0;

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

/** The requirements that the node meets, and that would cost the pod its place there if their label went for good. */
export function requiredLabels({ nodeSelector, affinity = [] }: Placement, node: Node): Requirement[] {
  const restsOnLabel = (requirement: Requirement) =>
    meets(requirement, own(node.labels, requirement.key)) &&
    !meets(requirement, undefined) &&
    !KUBELET_LABELS.includes(requirement.key);
  const ways = affinity
    .filter((term) => isTerm(term) && unmetIn(term, node).length === 0)
    .map(({ matchExpressions = [] }) => matchExpressions.filter(restsOnLabel));
  const isInEveryWay = ({ key }: Requirement) => ways.every((way) => way.some((other) => other.key === key));
  return [...nodeSelector.filter(restsOnLabel), ...ways.flat().filter(isInEveryWay)];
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
      .filter(isTerm)
      .map((term) => unmetIn(term, node))
      .sort((a, b) => effort(a) - effort(b));
    if (!closest) return [];
    unmet.push(...closest);
  }
  return unmet.length > 0 ? unmet : undefined;
}

/** A value of the label that meets the requirement; undefined to remove the label. */
function valueMeeting({ requirement: { operator, values = [] } }: Unmet): string | undefined {
  const [first = ""] = values;
  if (operator === "NotIn" || operator === "DoesNotExist") return undefined;
  if (operator === "Gt" || operator === "Lt") return String(Number(first) + (operator === "Gt" ? 1 : -1));
  return operator === "Exists" ? "true" : first;
}

/** Label to new value; undefined removes it. */
export type LabelEdits = ReadonlyMap<string, string | undefined>;

export const labelEdits = (unmet: readonly Unmet[]): LabelEdits =>
  new Map(unmet.filter(({ isField }) => !isField).map((each) => [each.requirement.key, valueMeeting(each)]));

/** Whether these edits would stand between a pod and the node. */
export function isUnsuitedBy(edits: LabelEdits, pod: Placement, node: Node): boolean {
  const entries = [...Object.entries(node.labels).filter(([key]) => !edits.has(key)), ...edits];
  const labels = Object.fromEntries(entries.flatMap(([key, value]) => (value === undefined ? [] : [[key, value]])));
  const unmet = unmetPlacement(pod, { ...node, labels });
  if (!unmet) return false;
  return !unmetPlacement(pod, node) || unmet.some(({ requirement }) => edits.has(requirement.key));
}
