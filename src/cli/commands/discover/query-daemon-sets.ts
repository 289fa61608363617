// Which DaemonSet is a name's plugin, for `restock discover`. Nothing in a cluster says so, so it goes by elimination.

import { groupBy } from "../../../model/collections.ts";
import { isKubeletsOwn } from "../../../model/kubelet-names.ts";
import { covers, domainOf, isExtendedName, STAND_IN } from "../../../model/names.ts";
import type { Node } from "../../../model/node.ts";
import type { DaemonSet } from "../../../model/workload.ts";
import { wouldBeScheduledOn } from "../../kept-off.ts";

const pluginNamesOn = (node: Node): string[] =>
  (node.kubeletWrote ?? []).filter(
    (name) => isExtendedName(name) && name !== STAND_IN && node.capacity.get(name) && !isKubeletsOwn(node, name),
  );

/** Gives the DaemonSet that is the plugin for a name or a pattern on some of the nodes, if only one can be. */
export type PluginFinder = (name: string, nodes: readonly Node[]) => string | undefined;

export function pluginFinder(fleet: readonly Node[], daemonSets: readonly DaemonSet[] = []): PluginFinder {
  const plugins = daemonSets.filter(({ isDevicePlugin }) => isDevicePlugin);
  const soleOn = (node: Node) => {
    const [sole, second] = plugins.filter((each) => wouldBeScheduledOn(each, node));
    return second ? undefined : sole?.id;
  };
  const soles = new Map<string, string>();
  for (const [id, nodes] of groupBy(fleet, soleOn)) {
    // With a second domain, some plugin is not among the DaemonSets, and any of the names may be that one's.
    if (id === undefined || new Set(nodes.flatMap(pluginNamesOn).map(domainOf)).size > 1) continue;
    for (const { name } of nodes) soles.set(name, id);
  }
  return (name, nodes) => {
    const reporting = nodes.filter((node) => pluginNamesOn(node).some((each) => covers(name, each)));
    const ids = new Set(reporting.map((node) => soles.get(node.name)));
    return ids.size === 1 ? [...ids][0] : undefined;
  };
}
