// What the cluster shows of a name that a policy calls a plugin's. A policy can be wrong, and a wrong zero kills pods.
// Where `managedFields` names no writer, as on a Node that was restored from a backup, what the record knew stands.

import { rulesOf } from "../../kubelet/versions.ts";
import { own } from "../../model/collections.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import type { Node } from "../../model/node.ts";
import type { Context } from "../claims/context.ts";
import { isExact, type Match } from "../claims/ownership.ts";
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
