import type { Node } from "../../model/node.ts";
import type { Context } from "../claims/context.ts";
import type { ActiveClaim } from "../claims/lifecycle.ts";
import type { Effects } from "../effects.ts";
import { type ListedNames, listedNames } from "../record/record.ts";
import type { Claim, Count, ValuesPart } from "../record/schema.ts";
import { advertise } from "./advertise.ts";
import { type Change, mergeChanges, withChanges } from "./change.ts";
import { learnCounts } from "./counts.ts";
import { doubts } from "./evidence.ts";
import { tidyMarker } from "./marker.ts";
import { prune } from "./prune.ts";
import { strip } from "./strip.ts";

/** A node's values, and the names on its record. Everything else is judged by these. */
export interface Values {
  readonly node: Node;
  readonly listed: ListedNames;
  readonly counts: readonly Count[];
}

export interface PlannedValues extends Values, Effects {
  readonly changes: readonly Change[];
  readonly part: ValuesPart;
  /** What to record in an active claim. Any other keeps the names that it has. */
  namesOf(claim: ActiveClaim): Pick<Claim, "advertised" | "plugins">;
}

/** The only part of the planner that changes a value. */
export function planValues(context: Context): PlannedValues {
  const { ownership, claims, record, isServed } = context;
  const advertised = advertise(context);
  const afterAdvertising = withChanges(context.node, advertised.changes);
  const stripped = strip(context, afterAdvertising);
  const afterStripping = withChanges(afterAdvertising, stripped.changes);
  const pruned = prune(context, afterStripping);
  const marker = tidyMarker(context, afterStripping);
  const tidied = [...pruned.changes, ...(marker.changes ?? [])];
  const node = withChanges(afterStripping, tidied);
  const { handPatched, problems } = doubts(context, node);

  const namesOf = (claim: ActiveClaim) => ({
    advertised: [...advertised.owned.values()].filter(({ name }) => ownership.advertised.get(name)?.claim === claim),
    plugins: stripped.guarded
      .filter(([name, matches]) => !pruned.forgotten.includes(name) && matches.some((match) => match.claim === claim))
      .map(([name]) => name),
  });
  const active = claims.active.map((claim) => ({ phase: claim.phase, ...namesOf(claim) }));
  const listed = listedNames([...active, ...claims.frozen, ...claims.releasing, ...claims.released]);
  const { counts, events = [], wakes = [] } = learnCounts(context, node, listed.plugins, stripped.changes);
  return {
    node,
    listed,
    counts,
    changes: mergeChanges([...advertised.changes, ...stripped.changes, ...tidied]),
    events,
    part: {
      counts,
      zeroSince: [...pruned.zeroSince, ...(marker.zeroSince ?? [])],
      handPatched: isServed ? handPatched : record.handPatched,
    },
    namesOf,
    problems: [...advertised.problems, ...problems],
    wakes: [...pruned.wakes, ...wakes, ...(marker.wakes ?? [])],
  };
}
