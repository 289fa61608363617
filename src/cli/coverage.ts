// How many of a fleet's nodes with devices are protected, and what would protect the others. For `status` and `check`.

import { groupBy, sortedSet } from "../model/collections.ts";
import { PAUSED } from "../model/node.ts";
import { someOf } from "../model/text.ts";
import type { Gap, Protection } from "../plan/index.ts";

export type NodeProtection = Protection & { readonly name: string };

function describeGap(gap: Gap, names: readonly string[]): { why: string; fix: string } {
  switch (gap.kind) {
    case "paused":
      return { why: "restock is paused there", fix: `remove the annotation ${PAUSED}` };
    case "ignores-zero":
      return { why: "a 1.35 kubelet with DRAExtendedResource ignores a 0", fix: "upgrade it to 1.36" };
    case "unlisted":
      return {
        why: `no live policy lists ${someOf(names, 5)}`,
        fix: "apply the policy all-plugins, which restock discover prints",
      };
    case "no-stand-in":
      return {
        why: `no stand-in answers for ${someOf(names, 5)}`,
        fix: "add it to the chart's standIn.resources, if its plugin suits the stand-in",
      };
    case "not-covered":
      return { why: `the stand-in does not cover ${someOf(names, 5)}: ${gap.why}`, fix: "see docs/reboots.md" };
  }
}

/** `gaps` has one entry for each cause, with the nodes that share it. */
export function coverageAt(event: keyof Protection["gaps"], nodes: readonly NodeProtection[]) {
  const withDevices = nodes.filter(({ devices }) => devices.length > 0);
  const exposed = withDevices.flatMap(({ name, gaps: { [event]: gap } }) => (gap ? { name, gap } : []));
  const causes = groupBy(exposed, ({ gap }) => ("why" in gap ? gap.why : gap.kind));
  return {
    total: withDevices.length,
    covered: withDevices.length - exposed.length,
    gaps: [...causes.values()].flatMap((same) => {
      const names = sortedSet(same.flatMap(({ gap }) => ("names" in gap ? gap.names : [])));
      return same.slice(0, 1).map(({ gap }) => ({ kind: gap.kind, nodes: same, ...describeGap(gap, names) }));
    }),
  };
}
