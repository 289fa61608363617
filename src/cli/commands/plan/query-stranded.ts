// The pods that go on running under a new policy, but whose replacements could not be scheduled anywhere.

import { groupBy, sortedSet } from "../../../model/collections.ts";
import type { Node } from "../../../model/node.ts";
import { hasStarted, type Pod } from "../../../model/pod.ts";
import { wouldBeScheduledOn } from "../../kept-off.ts";

export interface NodeLimits {
  readonly node: Node;
  readonly pods: readonly Pod[];
  /** What the node will offer of the advertised names, without the new policies and with them. */
  readonly limitsBefore: ReadonlyMap<string, number>;
  readonly limits: ReadonlyMap<string, number>;
}

export interface Stranded {
  readonly namespace: string;
  readonly name: string;
  readonly resource: string;
}

const limitOn = (node: Node, limits: NodeLimits["limits"], name: string): number =>
  limits.get(name) ?? node.allocatable.get(name) ?? 0;

/** Oldest first, each pod keeps its place if there is room. The rest take the first free place that suits them. */
function withoutAPlace(fleet: readonly NodeLimits[], resource: string, side: "limitsBefore" | "limits"): Set<Pod> {
  const displaced: Pod[] = [];
  const places = fleet.map((offer) => {
    const place = { node: offer.node, free: limitOn(offer.node, offer[side], resource) };
    const holders = offer.pods.filter(
      (pod) => hasStarted(pod) && pod.requests.has(resource) && !pod.draResources.includes(resource),
    );
    for (const pod of holders.sort((a, b) => a.createdAt - b.createdAt)) {
      const request = pod.requests.get(resource) ?? 0;
      if (request <= place.free) place.free -= request;
      else displaced.push(pod);
    }
    return place;
  });
  const open = places.filter(({ free }) => free > 0);
  return new Set(
    displaced.filter((pod) => {
      const request = pod.requests.get(resource) ?? 0;
      const place = open.find(({ node, free }) => free >= request && wouldBeScheduledOn(pod, node));
      if (place) place.free -= request;
      return !place;
    }),
  );
}

/** By node. A pod that has no place even without the new policies is left out. */
export function strandedPods(fleet: readonly NodeLimits[]): Map<string, Stranded[]> {
  const lowered = fleet.flatMap(({ node, limits, limitsBefore }) =>
    [...limits].filter(([name, limit]) => limit < limitOn(node, limitsBefore, name)).map(([name]) => name),
  );
  const stranded = sortedSet(lowered).flatMap((resource) => {
    const already = withoutAPlace(fleet, resource, "limitsBefore");
    return [...withoutAPlace(fleet, resource, "limits")]
      .filter((pod) => !already.has(pod))
      .map((pod) => ({ pod, resource }));
  });
  const byNode = groupBy(stranded, ({ pod }) => pod.nodeName);
  return new Map(
    [...byNode].map(([node, found]) => [
      node,
      found.map(({ pod: { namespace, name }, resource }) => ({ namespace, name, resource })),
    ]),
  );
}
