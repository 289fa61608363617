// A node condition outlasts a reboot. One whose writer refreshes it counts again only once its heartbeat has moved.

import { own, sortedSet } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import type { Context } from "../claims/context.ts";
import { readRecord } from "../record/record.ts";
import type { ReadinessPart } from "../record/schema.ts";

export function staleConditionsOf({ node, record, claims, rebooted }: Context): ReadinessPart["staleConditions"] {
  if (!rebooted)
    return record.staleConditions.filter(({ name, heartbeat }) => own(node.heartbeats, name) === heartbeat);
  const awaited = claims.served.flatMap(({ resources = [] }) =>
    resources.filter(({ list }) => list === "nodeConditions"),
  );
  return sortedSet(awaited.map(({ name }) => name)).flatMap((name) => {
    const heartbeat = own(node.heartbeats, name);
    return heartbeat === undefined ? [] : { name, heartbeat };
  });
}

/** Whether this is the one kind of heartbeat that a plan waits for. */
export const isAwaitedHeartbeat = (before: Node, after: Node): boolean =>
  before.heartbeats !== after.heartbeats &&
  readRecord(after).staleConditions.some(({ name, heartbeat }) => own(after.heartbeats, name) !== heartbeat);
