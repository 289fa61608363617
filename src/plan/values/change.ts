import type { Node } from "../../model/node.ts";
import { type Amounts, formatAmount } from "../../model/quantity.ts";
import { describeHolder, type Holder } from "../claims/ownership.ts";

export type Action = "restore" | "withdraw" | "strip" | "prune";

export interface Value {
  readonly capacity: number | undefined;
  readonly allocatable: number | undefined;
}

export type ChangeCause =
  | { readonly kind: "declared" | "edited" | "declared-zero"; readonly policy: string }
  | { readonly kind: "other-writer"; readonly holder: Holder }
  | { readonly kind: "unused"; readonly seconds: number }
  | {
      readonly kind:
        | "in-use"
        | "queue"
        | "last-known"
        | "release-pending"
        | "hides-dra"
        | "undeclared"
        | "new-boot"
        | "left-over"
        | "node-unknown"
        | "new-node"
        | "probe"
        | "cleanup";
    };

export interface Change {
  readonly action: Action;
  readonly resource: string;
  /** The name or pattern under which a policy declares it. */
  readonly declared: string;
  readonly from: Value;
  /** `from` may be the stand-in's count, so it is not shown as the node's. */
  readonly isFromUnknown?: boolean;
  /** For capacity and allocatable alike, unless it `keepsAllocatable`; undefined deletes both. */
  readonly to: number | undefined;
  readonly keepsAllocatable?: boolean;
  readonly cause: ChangeCause;
}

export const valueOn = (node: Node, name: string): Value => ({
  capacity: node.capacity.get(name),
  allocatable: node.allocatable.get(name),
});

export const valueAfter = ({ from, to, keepsAllocatable }: Change): Value => ({
  capacity: to,
  allocatable: keepsAllocatable ? from.allocatable : to,
});

export const isExactly = ({ capacity, allocatable }: Value, amount: number | undefined): boolean =>
  capacity === amount && allocatable === amount;

export const isPositive = ({ capacity = 0, allocatable = 0 }: Value): boolean => capacity > 0 || allocatable > 0;

/** `capacity/allocatable`, as in `4/4`, `2/-` or `absent`. */
export function showValue(name: string, value: Value): string {
  const show = (amount: number | undefined) => (amount === undefined ? "-" : formatAmount(name, amount));
  return isExactly(value, undefined) ? "absent" : `${show(value.capacity)}/${show(value.allocatable)}`;
}

function describeCause(cause: ChangeCause): string {
  switch (cause.kind) {
    case "declared":
      return `the policy ${cause.policy} declares it`;
    case "edited":
      return `the policy ${cause.policy} has changed its quantity`;
    case "declared-zero":
      return `the policy ${cause.policy} gives it the value 0`;
    case "other-writer":
      return describeHolder(cause.holder);
    case "unused":
      return `it has been 0/0 for ${cause.seconds} s and no pod requests it`;
    case "in-use":
      return "started pods hold that much";
    case "last-known":
      return "its value cannot be worked out now, so it goes back to the last one that could";
    case "queue":
      return "it is removed so that Pending pods cannot take it, until started pods hold no more than is declared";
    case "release-pending":
      return "no policy declares it now, but the node keeps it until its release";
    case "hides-dra":
      return "DRA serves it on this node, and before Kubernetes 1.35 even a 0 makes the scheduler ignore DRA";
    case "undeclared":
      return "no policy declares it for the node any more";
    case "new-boot":
      return "the node rebooted or was reimaged";
    case "left-over":
      return "it may be left over from before the boot; unless the stand-in still lists it, the kubelet zeroes the rest";
    case "node-unknown":
      return "the node's Ready condition is Unknown";
    case "new-node":
      return "it is absent on a new node, where a pod could start without its device";
    case "probe":
    case "cleanup":
      return cause.kind;
  }
}

export const showChange = (change: Change) => ({
  from: change.isFromUnknown ? "unknown" : showValue(change.resource, change.from),
  to: showValue(change.resource, valueAfter(change)),
  cause: describeCause(change.cause),
});

export function describeChange(change: Change): string {
  const { from, to, cause } = showChange(change);
  return `${change.resource}: ${from} -> ${to} (${cause})`;
}

/** Sets a name to `to`, from whatever the node has. */
export const changeOf = (
  node: Node,
  action: Action,
  resource: string,
  to: number | undefined,
  cause: ChangeCause,
  declared = resource,
): Change => ({ action, resource, declared, from: valueOn(node, resource), to, cause });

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

/** The node as these changes would leave it. */
export function withChanges(node: Node, changes: readonly Change[]): Node {
  if (changes.length === 0) return node;
  const apply = (side: keyof Value): Amounts => {
    const next = new Map(node[side]);
    for (const change of changes) {
      const to = valueAfter(change)[side];
      if (to === undefined) next.delete(change.resource);
      else next.set(change.resource, to);
    }
    return next;
  };
  const kubeletWrote = node.kubeletWrote?.filter((name) =>
    changes.every(({ resource, from, to }) => resource !== name || from.capacity === to),
  );
  const othersWrote = Object.fromEntries(
    Object.entries(node.othersWrote).filter(([name]) => changes.every(({ resource }) => resource !== name)),
  );
  return { ...node, capacity: apply("capacity"), allocatable: apply("allocatable"), kubeletWrote, othersWrote };
}
