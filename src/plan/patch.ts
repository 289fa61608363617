import { own } from "../model/collections.ts";
import { type Condition, conditionOf, type Node } from "../model/node.ts";
import { timestamp } from "../model/time.ts";
import { isExactly } from "./change.ts";
import type { Change, Writes } from "./types.ts";

export const noWrites = (node: Node): Writes => ({
  changes: [],
  annotations: {},
  conditions: [],
  droppedConditions: [],
  taintChanges: [],
  taints: node.taints,
});

/** Where steps change one name in turn, the node sees only where it began and where it ends. */
export function mergeChanges(changes: readonly Change[]): Change[] {
  const merged = new Map<string, Change>();
  for (const change of changes)
    merged.set(change.resource, { ...change, from: (merged.get(change.resource) ?? change).from });
  return [...merged.keys()]
    .sort()
    .flatMap((name) => merged.get(name) ?? [])
    .filter(({ from, to }) => !isExactly(from, to));
}

export function changedAnnotations(
  node: Node,
  wanted: Readonly<Record<string, string | undefined>>,
): Writes["annotations"] {
  const differing = Object.entries(wanted).filter(([key, value]) => own(node.annotations, key) !== value);
  return Object.fromEntries(differing.map(([key, value]) => [key, value ?? null]));
}

export function changedConditions(node: Node, wanted: readonly (Condition | undefined)[], now: number): Condition[] {
  return wanted.flatMap((condition) => {
    if (!condition) return [];
    const old = conditionOf(node, condition.type);
    if (old?.status !== condition.status) return { ...condition, lastTransitionTime: timestamp(now) };
    return old.reason === condition.reason && old.message === condition.message
      ? []
      : { ...condition, lastTransitionTime: old.lastTransitionTime };
  });
}

/** A strategic merge patch for `nodes/status` that holds only what changes, or undefined if nothing does. */
export function statusPatch(node: Node, writes: Writes): object | undefined {
  const values = (side: "capacity" | "allocatable") => {
    const differing = writes.changes.filter(({ from, to }) => from[side] !== to);
    return differing.length > 0
      ? Object.fromEntries(differing.map(({ resource, to }) => [resource, to === undefined ? null : String(to)]))
      : undefined;
  };
  const conditions = [...writes.conditions, ...writes.droppedConditions.map((type) => ({ type, $patch: "delete" }))];
  const annotations = Object.keys(writes.annotations).length > 0 ? writes.annotations : undefined;
  const touchesStatus = writes.changes.length + conditions.length > 0;
  if (!touchesStatus && !annotations) return undefined;
  return {
    metadata: { resourceVersion: node.resourceVersion, annotations },
    status: touchesStatus
      ? {
          capacity: values("capacity"),
          allocatable: values("allocatable"),
          conditions: conditions.length > 0 ? conditions : undefined,
        }
      : undefined,
  };
}

/** A merge patch for the Node. It replaces the whole list, so only `resourceVersion` protects other writers' taints. */
export function taintPatch(node: Node, { taintChanges, taints }: Writes): object | undefined {
  if (taintChanges.length === 0) return undefined;
  return { metadata: { resourceVersion: node.resourceVersion }, spec: { taints: taints.length > 0 ? taints : null } };
}
