import { isPattern } from "../../model/names.ts";
import { isYoung, type Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { isExactly, isPositive, valueOn } from "../change.ts";
import { isNewBoot } from "../state/boot.ts";
import type { Ownership, PluginMatch } from "../state/ownership.ts";
import { type NodeRecord, policyRecordOf } from "../state/record.ts";
import type { Change, PlanInput } from "../types.ts";

export const STRIP_CAUSE = {
  boot: "the node has a new boot identity",
  silent: "the node's Ready condition is Unknown",
  absent: "it is absent on a new node, where a pod could start without its device",
} as const;

const isExact = (matches: readonly PluginMatch[]): boolean => matches.some(({ entry }) => !isPattern(entry.name));

/** A pattern can match a hand-patched name, which nothing would bring back. So it takes only what the kubelet wrote. */
export const isStrippable = (node: Node, name: string, matches: readonly PluginMatch[]): boolean =>
  isExact(matches) || (node.kubeletWrote?.includes(name) ?? false);

/** Whether the node has booted since this policy last acted on it. */
export const isNewBootFor = (policy: string, node: Node, record: NodeRecord): boolean =>
  isNewBoot(policyRecordOf(record, policy)?.boot ?? record.boot, node.boot);

/** `node` is the input's node after Advertise's changes. */
export function strip(
  node: Node,
  { pods, now, held }: PlanInput,
  { plugins }: Ownership,
  record: NodeRecord,
): Change[] {
  const causeFor = (name: string, matches: readonly PluginMatch[]): string | undefined => {
    const value = valueOn(node, name);
    if (isExactly(value, 0) || !isStrippable(node, name, matches)) return undefined;
    if (matches.some(({ policy }) => isNewBootFor(policy.name, node, record))) return STRIP_CAUSE.boot;
    if (node.ready === "Unknown" && isPositive(value) && !held?.has(name)) return STRIP_CAUSE.silent;
    if (!isExactly(value, undefined) || !isYoung(node, now) || record.plugins.includes(name)) return undefined;
    // Pods that started on an advertised value are in no plugin's checkpoint, so a 0 would kill them.
    const mayBeHeld = record.advertised.includes(name) && (typeof pods === "string" || isRequested(pods, name));
    return mayBeHeld ? undefined : STRIP_CAUSE.absent;
  };
  return [...plugins].flatMap(([name, matches]): Change[] => {
    const cause = causeFor(name, matches);
    if (cause === undefined) return [];
    return [
      {
        action: "strip",
        resource: name,
        declared: matches[0]?.entry.name ?? name,
        from: valueOn(node, name),
        to: 0,
        cause,
      },
    ];
  });
}

/**
 * A policy's names for `restock.dev/plugins`, which the guard zeroes at a new boot. A pattern's name stays listed while
 * it is 0/0, though restock and not the kubelet is then its last writer.
 */
export function guardedNames(
  policy: string,
  before: Node,
  after: Node,
  { plugins }: Ownership,
  record: NodeRecord,
): string[] {
  return [...plugins]
    .filter(([name, matches]) => {
      if (matches.every((match) => match.policy.name !== policy)) return false;
      if (isStrippable(after, name, matches)) return true;
      return (
        isExactly(valueOn(after, name), 0) && (record.plugins.includes(name) || isStrippable(before, name, matches))
      );
    })
    .map(([name]) => name);
}
