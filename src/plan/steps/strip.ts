import { livePoliciesOf, type Policy } from "../../api/policy.ts";
import type { PluginEntry } from "../../api/schema.ts";
import { isPattern } from "../../model/names.ts";
import { isYoung, type Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { type ChangeCause, changeOf, isExactly, isPositive, valueOn } from "../change.ts";
import { type Context, isBackedOff } from "../context.ts";
import { adding, recordingPerPolicy, type Step } from "../draft.ts";
import { hasRebooted, isNewBootFor } from "../state/boot.ts";
import { isGuarded, isStrippable, type PluginMatch } from "../state/ownership.ts";

function causeOfStrip(
  context: Context,
  node: Node,
  name: string,
  matches: readonly PluginMatch[],
): ChangeCause | undefined {
  const { pods, record, now } = context;
  const value = valueOn(node, name);
  if (isExactly(value, 0) || !isStrippable(node, name, matches)) return undefined;
  if (matches.some(({ policy }) => isNewBootFor(policy.name, node, record))) return { kind: "new-boot" };
  if (node.ready === "Unknown" && isPositive(value) && !isBackedOff(context, { kind: "resource", name }))
    return { kind: "node-unknown" };
  if (!isExactly(value, undefined) || !isYoung(node, now) || record.plugins.includes(name)) return undefined;
  // Pods that started on an advertised value are in no plugin's checkpoint, so a 0 would kill them.
  const mayBeHeld = record.advertised.includes(name) && (typeof pods === "string" || isRequested(pods, name));
  return mayBeHeld ? undefined : { kind: "new-node" };
}

/** Zeroes plugins' values that may be stale, and lists in the record the names that the guard zeroes at a new boot. */
export const strip: Step = (context, draft) => {
  const { node } = draft;
  const plugins = [...context.ownership.plugins];
  const changes = plugins.flatMap(([name, matches]) => {
    const cause = causeOfStrip(context, node, name, matches);
    return cause ? changeOf(node, "strip", name, 0, cause, matches[0]?.entry.name) : [];
  });
  const guarded = plugins.filter(([name, matches]) => isGuarded(context, node, name, matches));
  return recordingPerPolicy(context, adding(draft, { changes }), (owner) => ({
    plugins: guarded
      .filter(([, matches]) => matches.some(({ policy }) => policy.name === owner.name))
      .map(([name]) => name),
  }));
};

/** Whether a kubelet may be about to admit pods on a value that needs a strip. It is cheap enough to ask of every node. */
export function racesKubelet(node: Node, policies: readonly Policy[], now: number): boolean {
  const isAbsent = ({ name }: PluginEntry) => !isPattern(name) && isExactly(valueOn(node, name), undefined);
  return (
    hasRebooted(node) ||
    (isYoung(node, now) && livePoliciesOf(policies, node).some(({ spec }) => spec.devicePlugins?.some(isAbsent)))
  );
}
