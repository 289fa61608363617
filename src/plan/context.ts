import type { Policy } from "../api/policy.ts";
import type { Slice } from "../model/dra.ts";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import { isNewBootFor } from "./state/boot.ts";
import { type Ownership, ownershipOf } from "./state/ownership.ts";
import { type NodeRecord, readRecord } from "./state/record.ts";

/** What restock and another writer can fight over. */
export type Subject = { readonly kind: "resource"; readonly name: string } | { readonly kind: "taints" | "record" };

/** Another writer keeps undoing restock's writes to this subject. */
export interface Contest {
  readonly subject: Subject;
  /** It must not be written yet. */
  readonly backedOff: boolean;
}

export interface PlanInput {
  readonly node: Node;
  /** The node's pods. `pending`: not listed yet, or the watch is interrupted. `off`: not watched at all. */
  readonly pods: readonly Pod[] | "pending" | "off";
  readonly devices: {
    /** The extended names that DeviceClasses serve. */
    readonly served: ReadonlySet<string>;
    readonly slices: readonly Slice[] | "pending" | "unavailable";
  };
  /** All policies, whichever nodes they select. */
  readonly policies: readonly Policy[];
  /** The cluster may have more policies than were given, so what the record credits to any other stays as it is. */
  readonly hasUnseenPolicies?: boolean;
  /** The caches that have not been current for a minute. Nothing is lowered or called safe on them. */
  readonly staleKinds?: readonly string[];
  readonly contests?: readonly Contest[];
  readonly now: number;
}

/** All that a step or a query may ask about a node. It is the same for every step of a plan. */
export interface Context extends PlanInput {
  readonly record: NodeRecord;
  readonly ownership: Ownership;
  /** The node has booted since one of its live policies last acted on it. */
  readonly rebooted: boolean;
}

export function contextOf(input: PlanInput): Context {
  const record = readRecord(input.node);
  const ownership = ownershipOf(input, record);
  const rebooted = ownership.live.some(({ name }) => isNewBootFor(name, input.node, record));
  return { ...input, record, ownership, rebooted };
}

export const isSameSubject = (a: Subject, b: Subject): boolean =>
  a.kind === "resource" && b.kind === "resource" ? a.name === b.name : a.kind === b.kind;

export const isBackedOff = ({ contests = [] }: Pick<PlanInput, "contests">, subject: Subject): boolean =>
  contests.some((contest) => contest.backedOff && isSameSubject(contest.subject, subject));
