import { isLive, livePoliciesOf, type Policy } from "../../api/policy.ts";
import type { PluginEntry } from "../../api/schema.ts";
import { compareText, sortedSet } from "../../model/collections.ts";
import { isKubeletsOwnName } from "../../model/kubelet-names.ts";
import { isPattern } from "../../model/names.ts";
import { isPaused, isYoung, type Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { clip } from "../../model/text.ts";
import { bootsSeenFor, hasRebooted, isNewBoot } from "../claims/boot.ts";
import { declaredMinimum } from "../claims/declared.ts";
import { isExact, type PluginMatch, withoutKubeletsOwn } from "../claims/ownership.ts";
import { type Context, isBackedOff } from "../context.ts";
import { draDevicesFor } from "../dra-devices.ts";
import { adding, recording, recordingPerPolicy, type Step } from "../draft.ts";
import type { PolicyProblem, Reason } from "../problem.ts";
import { readRecord, withinBudget } from "../record/schema.ts";
import { type ChangeCause, changeOf, isExactly, isPositive, valueOn } from "./change.ts";
import { isConfirmed, isGuarded, isStrippable, wrongWriterOf } from "./evidence.ts";

function causeOfStrip(
  context: Context,
  node: Node,
  name: string,
  matches: readonly PluginMatch[],
): ChangeCause | undefined {
  const { pods, record, now } = context;
  const value = valueOn(node, name);
  if (isExactly(value, 0) || !isStrippable(context, node, name, matches)) return undefined;
  if (bootsSeenFor(context, name, matches).some((boot) => isNewBoot(boot, node.boot))) return { kind: "new-boot" };
  if (node.ready === "Unknown" && isPositive(value) && !isBackedOff(context, { kind: "resource", name }))
    return { kind: "node-unknown" };
  if (!isExactly(value, undefined) || !isYoung(node, now) || record.plugins.includes(name)) return undefined;
  // Pods that started on an advertised value are in no plugin's checkpoint, so a 0 would kill them.
  const mayBeHeld = record.advertised.includes(name) && (typeof pods === "string" || isRequested(pods, name));
  return mayBeHeld ? undefined : { kind: "new-node" };
}

/** A minimum of 0 lists a name that the pool may never have, so that it is protected if it does. */
function isOptional({ policy, entry }: PluginMatch, node: Node): boolean {
  const minimum = policy && declaredMinimum(policy, entry, node);
  return minimum?.kind === "value" && minimum.count === 0;
}

/** Where the node contradicts an exact name, or does not bear it out, the policies that list it say so. */
function doubtsAbout(context: Context, node: Node, name: string, matches: readonly PluginMatch[]): PolicyProblem[] {
  const report = (to: readonly PluginMatch[], reason: Reason, message: string) =>
    to.flatMap(({ policy, entry }) =>
      policy && !isPattern(entry.name) ? { policy: policy.name, problem: { resource: name, reason, message } } : [],
    );
  const manager = wrongWriterOf(node, name);
  if (manager !== undefined)
    return report(
      matches,
      "WrongWriter",
      `${name} was written by ${clip(manager, 64)} and not by the kubelet, so it is not stripped: nothing would bring it back. List it under advertise or waitFor, or run restock probe`,
    );
  const isDras = matches.some(({ entry }) => draDevicesFor(context, name, entry.draDriver) !== undefined);
  if (!isExactly(valueOn(node, name), undefined) || isDras || isConfirmed(context, name, matches)) return [];
  return report(
    matches.filter((match) => !isOptional(match, node)),
    "NeverReported",
    `no kubelet of this policy's nodes has been seen to report ${name}, so it is left absent`,
  );
}

/** A virtual kubelet contradicts a policy only over the names that it has. */
function kubeletsOwnProblems({ node, ownership }: Context): PolicyProblem[] {
  return [...ownership.kubeletsOwn].flatMap(([name, matches]) => {
    if (!isKubeletsOwnName(name) && !node.capacity.has(name)) return [];
    const message = isKubeletsOwnName(name)
      ? `the kubelet reports ${name} by itself, with no device plugin, so it is not stripped: nothing would bring it back. List it under waitFor`
      : `this node is a virtual kubelet, which has no device plugins, so ${name} is not stripped. Leave the node out of nodeSelector, or list the name under waitFor`;
    const policies = sortedSet(matches.flatMap(({ policy }) => policy?.name ?? []));
    return policies.map((policy) => ({ policy, problem: { resource: name, reason: "WrongWriter", message } }));
  });
}

/** Zeroes plugins' values that may be stale, and lists in the record the names that the guard zeroes at a new boot. */
export const strip: Step = (context, draft) => {
  const { node } = draft;
  const plugins = [...context.ownership.plugins];
  const changes = plugins.flatMap(([name, matches]) => {
    const cause = causeOfStrip(context, node, name, matches);
    return cause ? changeOf(node, "strip", name, 0, cause, matches[0]?.entry.name) : [];
  });
  // All of an object's annotations must fit in 256 KiB, and a strip that does not fit does not land.
  const guarded = withinBudget(
    plugins.filter(([name, matches]) => isGuarded(context, node, name, matches)).sort(([a], [b]) => compareText(a, b)),
    ([name, matches]) => (isExact(matches) ? 0 : name.length * matches.length),
  );
  const problems = [
    ...plugins.flatMap(([name, matches]) => doubtsAbout(context, node, name, matches)),
    ...kubeletsOwnProblems(context),
  ];
  // The guard zeroes what the record lists, so not even a frozen policy's may keep one of the kubelet's own names.
  const cleaned = recording(draft, { policies: draft.state.policies.map((owner) => withoutKubeletsOwn(owner, node)) });
  return recordingPerPolicy(context, adding(cleaned, { changes, problems }), (owner) => ({
    plugins: guarded
      .filter(([, matches]) => matches.some(({ policy }) => policy?.name === owner.name))
      .map(([name]) => name),
  }));
};

/** Whether a kubelet may be about to admit pods on a value that needs a strip. It is cheap enough to ask of every node. */
export function racesKubelet(node: Node, policies: readonly Policy[], now: number): boolean {
  const isAbsent = ({ name }: PluginEntry) => !isPattern(name) && isExactly(valueOn(node, name), undefined);
  const isFrozen = ({ name }: { name: string }) => policies.some((policy) => policy.name === name && !isLive(policy));
  const isServed = () => livePoliciesOf(policies, node).length > 0 || !readRecord(node).policies.every(isFrozen);
  // The boot of a node that nothing is written to is never recorded, so it would stay new.
  if (isPaused(node)) return false;
  return (
    (hasRebooted(node) && isServed()) ||
    (isYoung(node, now) && livePoliciesOf(policies, node).some(({ spec }) => spec.devicePlugins?.some(isAbsent)))
  );
}
