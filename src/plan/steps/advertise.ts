import { namesOwnedByNfd } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { formatAmount, MAX_COUNT } from "../../model/quantity.ts";
import { isExactly, valueOn } from "../change.ts";
import type { Ownership } from "../state/ownership.ts";
import type { NodeRecord } from "../state/record.ts";
import type { Change, PlanInput, Problem } from "../types.ts";

export interface Advertised {
  readonly changes: readonly Change[];
  /** The names to record as restock's own. */
  readonly owned: ReadonlySet<string>;
  readonly shrinking: readonly Problem[];
}

/** Whether a name that restock no longer advertises has passed, with its value, to another writer. */
function isHandedOver(name: string, { node }: PlanInput, ownership: Ownership): boolean {
  if (ownership.waitedFor.has(name) || namesOwnedByNfd(node).includes(name)) return true;
  return ownership.plugins.has(name) && (node.kubeletWrote?.includes(name) ?? false);
}

export function advertise(input: PlanInput, ownership: Ownership, record: NodeRecord): Advertised {
  const { node, pods, held } = input;
  const changes: Change[] = [];
  const owned = new Set<string>();
  const shrinking: Problem[] = [];

  const write = (name: string, to: number | undefined, cause: string) => {
    const from = valueOn(node, name);
    if (to !== undefined) owned.add(name);
    if (isExactly(from, to)) return;
    if (!held?.has(name))
      changes.push({
        action: to === undefined ? "withdraw" : "restore",
        resource: name,
        declared: name,
        from,
        to,
        cause,
      });
    else if (record.advertised.includes(name)) owned.add(name);
  };
  const shrink = (resource: string, count: number, why: string) =>
    shrinking.push({
      resource,
      reason: "Shrinking",
      message: `${resource} goes down to ${formatAmount(resource, count)} ${why}`,
    });

  for (const [name, { policy, value }] of ownership.advertised) {
    if (value.kind === "waiting") {
      if (record.advertised.includes(name)) owned.add(name);
    } else if (value.count === 0) {
      // Delete, never zero: the kubelet forgives an absent key but kills running pods over a 0.
      write(name, undefined, `the policy ${policy.name} works it out as 0`);
    } else if (pods === "pending" && (node.allocatable.get(name) ?? 0) > value.count) {
      owned.add(name);
      shrink(name, value.count, "once the pods have been listed");
    } else {
      // Below what started pods hold, the next kubelet start would kill the newest of them.
      const floor = typeof pods === "string" ? 0 : Math.min(inUse(pods, name), MAX_COUNT);
      if (floor > value.count) shrink(name, value.count, `as pods finish; they hold ${formatAmount(name, floor)}`);
      write(
        name,
        Math.max(floor, value.count),
        floor > value.count ? "started pods hold that much" : `the policy ${policy.name} declares it`,
      );
    }
  }

  for (const name of record.advertised) {
    if (ownership.advertised.has(name) || ownership.frozen.some((owner) => owner.advertised.includes(name))) continue;
    if (isHandedOver(name, input, ownership)) continue;
    const from = valueOn(node, name);
    const cause = ownership.holderOf(name) ?? "no policy declares it for the node any more";
    if (!isExactly(from, undefined))
      changes.push({ action: "withdraw", resource: name, declared: name, from, to: undefined, cause });
  }
  return { changes, owned, shrinking };
}
