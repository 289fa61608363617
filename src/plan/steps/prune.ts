import type { Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { isExactly, valueOn } from "../change.ts";
import type { Ownership } from "../state/ownership.ts";
import type { NodeRecord, State } from "../state/record.ts";
import type { Change, PlanInput } from "../types.ts";

export interface Pruned {
  readonly changes: readonly Change[];
  readonly zeroSince: State["zeroSince"];
  readonly wakes: readonly number[];
}

/** `node` is the input's node after Strip's changes. */
export function prune(
  node: Node,
  { pods, now }: PlanInput,
  ownership: Ownership,
  record: NodeRecord,
  rebooted: boolean,
): Pruned {
  const changes: Change[] = [];
  const wakes: number[] = [];
  const isZero = (name: string) => isExactly(valueOn(node, name), 0);
  // The clocks that a frozen policy started are not this plan's to drop.
  const zeroSince =
    ownership.frozen.length > 0
      ? record.zeroSince.filter(({ name }) => !ownership.plugins.has(name) && isZero(name))
      : [];
  if (pods === "off" || node.ready !== "True") return { changes, zeroSince, wakes };

  for (const [name, matches] of ownership.plugins) {
    // Every entry that covers the name must allow it, and the most patient one decides.
    const seconds = Math.max(...matches.map(({ entry }) => entry.pruneAfterSeconds ?? Infinity));
    if (seconds === Infinity || !isZero(name)) continue;
    const since = (rebooted ? undefined : record.zeroSince.find((clock) => clock.name === name)?.since) ?? now;
    const due = since + seconds * 1000;
    // An absent name is forgiven, so a pod that requests it would start without its device.
    if (now >= due && pods !== "pending" && !isRequested(pods, name)) {
      const cause = `it has been 0/0 for ${seconds} s and no pod requests it`;
      changes.push({
        action: "prune",
        resource: name,
        declared: matches[0]?.entry.name ?? name,
        from: valueOn(node, name),
        to: undefined,
        cause,
      });
    } else {
      zeroSince.push({ name, since });
      wakes.push(due);
    }
  }
  return { changes, zeroSince, wakes };
}
