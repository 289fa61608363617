// What the cluster shows of a name that a policy calls a plugin's. A policy can be wrong, and a wrong zero kills pods.

import { own } from "../../model/collections.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import type { Node } from "../../model/node.ts";
import { isExact, type PluginMatch } from "../claims/ownership.ts";
import type { Context } from "../context.ts";
import { isExactly, valueOn } from "./change.ts";

/** The manager that patched in a positive value. */
export const wrongWriterOf = (node: Node, name: string): string | undefined =>
  node.capacity.get(name) ? own(node.othersWrote, name) : undefined;

/** Whether the kubelet reports the name for a plugin. It zeroes names of both kinds, and the guard writes in its name. */
export const isReportedByKubelet = ({ node, record }: Context, name: string): boolean =>
  (node.capacity.get(name) ?? 0) > 0 &&
  !isKubeletsOwn(node, name) &&
  !record.advertised.includes(name) &&
  (node.kubeletWrote?.includes(name) ?? true);

/** Some schedulers hand out names that no node has. The kubelet forgives those only while they are absent. */
export const isConfirmed = ({ confirmedPlugins }: Context, name: string, matches: readonly PluginMatch[]): boolean =>
  matches.some(({ policy }) => !policy || confirmedPlugins.get(policy.name)?.includes(name));

export function isStrippable(context: Context, node: Node, name: string, matches: readonly PluginMatch[]): boolean {
  // A pattern can match a hand-patched name, which nothing would bring back. So it takes only what the kubelet wrote.
  if (!isExact(matches)) return node.kubeletWrote?.includes(name) ?? false;
  if (!isExactly(valueOn(node, name), undefined)) return wrongWriterOf(node, name) === undefined;
  return isConfirmed(context, name, matches) && !context.devices.served.has(name);
}

/** A pattern's name stays a plugin's while it is 0/0, though restock and not the kubelet is then its last writer. */
export const isGuarded = (context: Context, node: Node, name: string, matches: readonly PluginMatch[]): boolean =>
  isStrippable(context, node, name, matches) ||
  (isExactly(valueOn(node, name), 0) && context.record.plugins.includes(name));
