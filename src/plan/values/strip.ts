import { livePoliciesOf, type Policy } from "../../api/policy.ts";
import type { PluginEntry } from "../../api/schema.ts";
import { compareText, own } from "../../model/collections.ts";
import { isPattern } from "../../model/names.ts";
import { isPaused, isYoung, type Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { mayHaveStandInCapacity } from "../../model/stand-in.ts";
import { isNewBoot } from "../claims/boot.ts";
import type { Context } from "../claims/context.ts";
import { isFrozen } from "../claims/lifecycle.ts";
import { bootsSeenFor, isExact, type Match } from "../claims/ownership.ts";
import { isBackedOff } from "../input.ts";
import { withinBudget } from "../record/codecs.ts";
import { BOOT, claimsOn } from "../record/record.ts";
import { type ChangeCause, changeOf, isExactly, isPositive, valueOn } from "./change.ts";
import { isGuarded, isStrippable } from "./evidence.ts";

function causeOfStrip(context: Context, node: Node, name: string, matches: readonly Match[]): ChangeCause | undefined {
  const { pods, record, now } = context;
  const value = valueOn(node, name);
  if (isExactly(value, 0) || !isStrippable(context, node, name, matches)) return undefined;
  if (bootsSeenFor(name, matches).some((boot) => isNewBoot(boot, node.boot))) return { kind: "new-boot" };
  if (node.ready === "Unknown" && isPositive(value) && !isBackedOff(context, { kind: "resource", name }))
    return { kind: "node-unknown" };
  if (!isExactly(value, undefined) || !isYoung(node, now) || record.plugins.includes(name)) return undefined;
  // Pods that started on an advertised value are in no plugin's checkpoint, so a 0 would kill them.
  const mayBeHeld = record.advertised.includes(name) && (!pods.items || isRequested(pods.items, name));
  return mayBeHeld ? undefined : { kind: "new-node" };
}

/** Zeroes plugins' values that may be stale. `guarded` are the names that the guard is to zero at a new boot. */
export function strip(context: Context, node: Node) {
  const plugins = [...context.ownership.plugins];
  const changes = plugins.flatMap(([name, matches]) => {
    const cause = causeOfStrip(context, node, name, matches);
    if (!cause) return [];
    const change = changeOf(node, "strip", name, 0, cause, matches[0]?.entry.name);
    return isPositive(change.from) && mayHaveStandInCapacity(node, name) ? { ...change, isFromUnknown: true } : change;
  });
  // All of an object's annotations must fit in 256 KiB, and a strip that does not fit does not land.
  const guarded = withinBudget(
    plugins.filter(([name, matches]) => isGuarded(context, node, name, matches)).sort(([a], [b]) => compareText(a, b)),
    ([name, matches]) => (isExact(matches) ? 0 : name.length * matches.length),
  );
  return { changes, guarded };
}

/** Whether a kubelet may be about to admit pods on a value that needs a strip. It is cheap enough to ask of every node. */
export function racesKubelet(node: Node, policies: readonly Policy[], now: number): boolean {
  const isAbsent = ({ name }: PluginEntry) => !isPattern(name) && isExactly(valueOn(node, name), undefined);
  const isServed = () =>
    livePoliciesOf(policies, node).length > 0 || claimsOn(node).some((claim) => !isFrozen(claim, { policies }));
  // The boot of a node that nothing is written to is never recorded, so it would stay new.
  if (isPaused(node)) return false;
  return (
    (isNewBoot(own(node.annotations, BOOT), node.boot) && isServed()) ||
    (isYoung(node, now) && livePoliciesOf(policies, node).some(({ spec }) => spec.devicePlugins?.some(isAbsent)))
  );
}
