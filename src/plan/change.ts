import type { Node } from "../model/node.ts";
import { type Amounts, formatAmount } from "../model/quantity.ts";
import type { Change, Value } from "./types.ts";

export const valueOn = (node: Node, name: string): Value => ({
  capacity: node.capacity.get(name),
  allocatable: node.allocatable.get(name),
});

export const isExactly = ({ capacity, allocatable }: Value, amount: number | undefined): boolean =>
  capacity === amount && allocatable === amount;

export const isPositive = ({ capacity = 0, allocatable = 0 }: Value): boolean => capacity > 0 || allocatable > 0;

export const namesOn = (node: Node): string[] => [...new Set([...node.capacity.keys(), ...node.allocatable.keys()])];

/** `capacity/allocatable`, as in `4/4`, `2/-` or `absent`. */
export function showValue(name: string, value: Value): string {
  const show = (amount: number | undefined) => (amount === undefined ? "-" : formatAmount(name, amount));
  return isExactly(value, undefined) ? "absent" : `${show(value.capacity)}/${show(value.allocatable)}`;
}

export const showChange = ({ resource, from, to }: Change) => ({
  from: showValue(resource, from),
  to: showValue(resource, { capacity: to, allocatable: to }),
});

export function describeChange(change: Change): string {
  const { from, to } = showChange(change);
  return `${change.resource}: ${from} -> ${to} (${change.cause})`;
}

/** The node as these changes would leave it. */
export function withChanges(node: Node, changes: readonly Change[]): Node {
  if (changes.length === 0) return node;
  const apply = (amounts: Amounts) => {
    const next = new Map(amounts);
    for (const { resource, to } of changes) {
      if (to === undefined) next.delete(resource);
      else next.set(resource, to);
    }
    return next;
  };
  const kubeletWrote = node.kubeletWrote?.filter((name) =>
    changes.every(({ resource, from, to }) => resource !== name || from.capacity === to),
  );
  return { ...node, capacity: apply(node.capacity), allocatable: apply(node.allocatable), kubeletWrote };
}
