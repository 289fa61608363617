// What the cluster shows of a name that a policy calls a plugin's. A policy can be wrong, and a wrong zero kills pods.
// Where `managedFields` names no writer, as on a Node that was restored from a backup, what the record knew stands.

import type { Sighting, ValidPolicy } from "../../api/policy.ts";
import { rulesOf } from "../../kubelet/versions.ts";
import { own, sortedSet } from "../../model/collections.ts";
import { isKubeletsOwn, isKubeletsOwnName } from "../../model/kubelet-names.ts";
import { covers, isPattern } from "../../model/names.ts";
import { type Node, namesOn, namesOwnedByNfd } from "../../model/node.ts";
import { clip } from "../../model/text.ts";
import type { Context } from "../claims/context.ts";
import { isExact, type Match, namesOfInheritedPods, policiesOf } from "../claims/ownership.ts";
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
  const { devices } = context;
  // A pattern can match a hand-patched name, which nothing would bring back. So it takes only what the kubelet wrote.
  if (!isExactly(valueOn(node, name), undefined))
    return isExact(matches) ? wrongWriterOf(context, node, name) === undefined : isKubeletsWork(context, node, name);
  // On an older kubelet a 0 would hide DRA, or would refuse no pod.
  const isZeroOfUse = !devices.draNames.has(name) || rulesOf(node.kubeletVersion).skipsOnlyDraResources;
  const isMeant = isExact(matches) || namesOfInheritedPods(context).includes(name);
  return isMeant && isConfirmed(context, name, matches) && isZeroOfUse;
}

/** A 0/0 says nothing of its writer, since the kubelet zeroes both kinds. There a pattern goes by the record. */
export function isGuarded(context: Context, node: Node, name: string, matches: readonly Match[]): boolean {
  const { plugins, releasedPlugins } = context.record;
  if (isExact(matches) || !isExactly(valueOn(node, name), 0)) return isStrippable(context, node, name, matches);
  return plugins.includes(name) || releasedPlugins.includes(name);
}

/** For `confirmedPlugins`. A virtual kubelet is no other writer, since it is never given a 0. */
export function sightingOf(
  context: Context,
  { spec: { devicePlugins = [] } }: ValidPolicy,
  planned = context.node,
): Sighting {
  const { node, ownership } = context;
  const isAnothers = (name: string) =>
    ownership.advertised.has(name) || ownership.waitedFor.has(name) || namesOwnedByNfd(node).includes(name);
  const coveredOn = (each: Node) =>
    namesOn(each).filter((name) => devicePlugins.some((entry) => covers(entry.name, name)));
  const isListed = (name: string) => devicePlugins.some((entry) => entry.name === name);
  const reported = coveredOn(node).filter(
    (name) =>
      isReportedByKubelet(context, name) &&
      (isListed(name) || (!isAnothers(name) && isKubeletsWork(context, node, name))),
  );
  const isForeign = (name: string) => isAnothers(name) || wrongWriterOf(context, planned, name) !== undefined;
  return { reported, foreign: coveredOn(planned).filter(isForeign) };
}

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
