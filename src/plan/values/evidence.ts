// What the cluster shows of a name that a policy calls a plugin's. A policy can be wrong, and a wrong zero kills pods.
// Where `managedFields` names no writer, as on a Node that was restored from a backup, what the record knew stands.

import { rulesOf } from "../../kubelet/versions.ts";
import { own, sortedSet } from "../../model/collections.ts";
import { isKubeletsOwn, isKubeletsOwnName } from "../../model/kubelet-names.ts";
import { isPattern } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { clip } from "../../model/text.ts";
import type { Context } from "../claims/context.ts";
import { isExact, type Match, policiesOf } from "../claims/ownership.ts";
import { draDevicesFor } from "../dra-devices.ts";
import type { PolicyProblem, Reason } from "../effects.ts";
import type { ValuesPart } from "../record/schema.ts";
import { isExactly, valueOn } from "./change.ts";

/** The manager that patched in a positive value. */
export function wrongWriterOf({ record }: Context, node: Node, name: string): string | undefined {
  if (!node.capacity.get(name) || node.kubeletWrote?.includes(name)) return undefined;
  return own(node.othersWrote, name) ?? record.handPatched.find((each) => each.name === name)?.manager;
}

function isKubeletsWork({ record }: Context, node: Node, name: string): boolean {
  if (node.kubeletWrote?.includes(name)) return true;
  const hasNoWriter = !!node.capacity.get(name) && own(node.othersWrote, name) === undefined;
  return hasNoWriter && [record.plugins, record.releasedPlugins].some((names) => names.includes(name));
}

/** Whether the kubelet reports the name for a plugin. It zeroes names of both kinds, and the guard writes in its name. */
export function isReportedByKubelet(context: Context, name: string): boolean {
  const { node, record } = context;
  if (!node.capacity.get(name) || isKubeletsOwn(node, name) || record.advertised.includes(name)) return false;
  return node.kubeletWrote?.includes(name) ?? wrongWriterOf(context, node, name) === undefined;
}

/** Some schedulers hand out names that no node has. The kubelet forgives those only while they are absent. */
export const isConfirmed = ({ statuses }: Context, name: string, matches: readonly Match[]): boolean =>
  matches.some(
    ({ claim }) => claim.phase === "releasing" || statuses.get(claim.policy)?.confirmedPlugins?.includes(name),
  );

/**
 * Whether the node's kubelet may admit a pod whose resource is at 0. The API server keeps a DeviceClass's
 * `extendedResourceName` only with the feature gate that causes this.
 */
export function admitsAtZero({ node, devices }: Context): boolean {
  const rules = rulesOf(node.kubeletVersion);
  return devices.draNames.size > 0 && rules.skipsDraResources && !rules.skipsOnlyDraResources;
}

export function isStrippable(context: Context, node: Node, name: string, matches: readonly Match[]): boolean {
  // A pattern can match a hand-patched name, which nothing would bring back. So it takes only what the kubelet wrote.
  if (!isExact(matches)) return isKubeletsWork(context, node, name);
  if (!isExactly(valueOn(node, name), undefined)) return wrongWriterOf(context, node, name) === undefined;
  // On an older kubelet a 0 would hide DRA, or would refuse no pod.
  const isZeroOfUse = !context.devices.draNames.has(name) || rulesOf(node.kubeletVersion).skipsOnlyDraResources;
  return isConfirmed(context, name, matches) && isZeroOfUse;
}

/** A pattern's name stays a plugin's while it is 0/0, though restock and not the kubelet is then its last writer. */
export const isGuarded = (context: Context, node: Node, name: string, matches: readonly Match[]): boolean =>
  isStrippable(context, node, name, matches) ||
  (isExactly(valueOn(node, name), 0) && context.record.plugins.includes(name));

const report = (matches: readonly Match[], resource: string, reason: Reason, message: string): PolicyProblem[] =>
  policiesOf(matches).map((policy) => ({ policy, problem: { resource, reason, message } }));

/** Where the node contradicts an exact name, or does not bear it out, the policies that list it say so. */
function doubtsAbout(context: Context, node: Node, name: string, matches: readonly Match[]): PolicyProblem[] {
  const exact = matches.filter(({ entry }) => !isPattern(entry.name));
  const manager = wrongWriterOf(context, node, name);
  if (manager !== undefined)
    return report(
      exact,
      name,
      "WrongWriter",
      `${name} was written by ${clip(manager, 64)} and not by the kubelet, so restock does not set it to 0 at a boot: nothing would bring it back. List it under advertise or waitFor, or run restock probe`,
    );
  if (!isExactly(valueOn(node, name), undefined) || isConfirmed(context, name, matches)) return [];
  if (matches.some(({ entry }) => draDevicesFor(context, name, entry.draDriver) !== undefined)) return [];
  // A minimum of 0 lists a name that the pool may never have, so that it is protected if it does.
  return report(
    exact.filter(({ entry }) => entry.count !== 0),
    name,
    "NeverReported",
    `none of this policy's nodes has been seen to report ${name}, so restock does not add it at 0; check its spelling and its plugin`,
  );
}

/** A virtual kubelet contradicts a policy only over the names that it has. */
function kubeletsOwnProblems({ node, ownership }: Context): PolicyProblem[] {
  return [...ownership.kubeletsOwn].flatMap(([name, matches]) => {
    if (!isKubeletsOwnName(name) && !node.capacity.has(name)) return [];
    const message = isKubeletsOwnName(name)
      ? `the kubelet reports ${name} by itself, with no device plugin, so restock does not set it to 0 at a boot: nothing would bring it back. List it under waitFor`
      : `this node is a virtual kubelet, which has no device plugins, so restock does not set ${name} to 0. Leave the node out of nodeSelector, or list the resource under waitFor`;
    return report(matches, name, "WrongWriter", message);
  });
}

function unprotectedProblems(context: Context): PolicyProblem[] {
  if (!admitsAtZero(context)) return [];
  const message =
    "with the feature gate DRAExtendedResource on, a 1.35 kubelet admits pods whose resource is at 0, so after a reimage they can start without their device. Drain the node before a reimage, or upgrade it to 1.36";
  return report([...context.ownership.plugins.values()].flat(), "", "Unprotected", message);
}

function handPatchedOn(context: Context, node: Node): ValuesPart["handPatched"] {
  const { ownership, record, claims } = context;
  const exact = [...ownership.plugins].filter(([, matches]) => isExact(matches)).map(([name]) => name);
  // What a policy found before it was frozen, or left the node, is not this plan's to drop.
  const isAway = claims.frozen.length + claims.releasing.length > 0;
  const earlier = record.handPatched.filter(({ name }) => isAway && !ownership.advertised.has(name));
  return sortedSet([...exact, ...earlier.map(({ name }) => name)]).flatMap((name) => {
    const manager = wrongWriterOf(context, node, name);
    return manager === undefined ? [] : { name, manager };
  });
}

/** What the node shows against its policies' `devicePlugins`, once its values are as planned. */
export const doubts = (context: Context, node: Node) => ({
  handPatched: handPatchedOn(context, node),
  problems: [
    ...[...context.ownership.plugins].flatMap(([name, matches]) => doubtsAbout(context, node, name, matches)),
    ...kubeletsOwnProblems(context),
    ...unprotectedProblems(context),
  ],
});
