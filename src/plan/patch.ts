import { isDeepStrictEqual } from "node:util";
import { own } from "../model/collections.ts";
import { type Condition, conditionOf, type Node, type NodePatch } from "../model/node.ts";
import type { Taint } from "../model/taint.ts";
import { timestamp } from "../model/time.ts";
import type { TaintChange } from "./gate.ts";
import { type Change, valueAfter, valueOn } from "./values/change.ts";

/** The difference between a node and what it should be. */
export interface Writes {
  readonly changes: readonly Change[];
  /** null deletes. */
  readonly annotations: Readonly<Record<string, string | null>>;
  readonly conditions: readonly Condition[];
  readonly droppedConditions: readonly string[];
  readonly taintChanges: readonly TaintChange[];
  /** The whole list after `taintChanges`. */
  readonly taints: readonly Taint[];
}

export const noWrites = (node: Node): Writes => ({
  changes: [],
  annotations: {},
  conditions: [],
  droppedConditions: [],
  taintChanges: [],
  taints: node.taints,
});

export const writesNothing = ({ changes, annotations, conditions, droppedConditions, taintChanges }: Writes): boolean =>
  [changes, Object.keys(annotations), conditions, droppedConditions, taintChanges].every(({ length }) => length === 0);

export function changedAnnotations(
  node: Node,
  wanted: Readonly<Record<string, string | undefined>>,
): Writes["annotations"] {
  const differing = Object.entries(wanted).filter(([key, value]) => own(node.annotations, key) !== value);
  return Object.fromEntries(differing.map(([key, value]) => [key, value ?? null]));
}

export function changedConditions(node: Node, wanted: readonly Condition[], now: number): Condition[] {
  return wanted.flatMap((condition) => {
    const old = conditionOf(node, condition.type);
    if (old?.status !== condition.status) return { ...condition, lastTransitionTime: timestamp(now) };
    return old.reason === condition.reason && old.message === condition.message
      ? []
      : { ...condition, lastTransitionTime: old.lastTransitionTime };
  });
}

/** A strategic merge patch for `nodes/status` that holds only what changes, or undefined if nothing does. */
export function statusPatch(node: Node, writes: Writes): NodePatch | undefined {
  const values = (side: "capacity" | "allocatable") => {
    const differing = writes.changes.filter((change) => change.from[side] !== valueAfter(change)[side]);
    return differing.length > 0
      ? Object.fromEntries(differing.map(({ resource, to }) => [resource, to === undefined ? null : String(to)]))
      : undefined;
  };
  const conditions = [
    ...writes.conditions,
    ...writes.droppedConditions.map((type) => ({ type, $patch: "delete" as const })),
  ];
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
export function taintPatch(node: Node, { taintChanges, taints }: Writes): NodePatch | undefined {
  if (taintChanges.length === 0) return undefined;
  return { metadata: { resourceVersion: node.resourceVersion }, spec: { taints: taints.length > 0 ? taints : null } };
}

/** Whether the API server's reply to a status patch shows all of it. An admission webhook may have undone some. */
export const hasLanded = (node: Node, { changes, annotations, conditions, droppedConditions }: Writes): boolean =>
  changes.every((change) => isDeepStrictEqual(valueOn(node, change.resource), valueAfter(change))) &&
  Object.entries(annotations).every(([key, value]) => own(node.annotations, key) === (value ?? undefined)) &&
  changedConditions(node, conditions, 0).length === 0 &&
  droppedConditions.every((type) => !conditionOf(node, type));
