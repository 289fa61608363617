import type { Policy } from "../api/policy.ts";
import type { Served, Slice } from "../model/dra.ts";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import { bootSeenBy, isReboot } from "./claims/boot.ts";
import { type Ownership, ownershipOf } from "./claims/ownership.ts";
import { type Remembered, readRemembered } from "./claims/remembered.ts";
import type { UnusedLabels } from "./pods/labels-annotation.ts";
import { type NodeRecord, readRecord } from "./record/schema.ts";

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
  /** The first list of pods is under way, and has not failed. */
  readonly isListingPods?: boolean;
  /** The pods that wait for a node and request an extended resource. Undefined until they are listed. */
  readonly queued?: readonly Pod[] | undefined;
  readonly devices: {
    readonly served: Served;
    /** The node's own slices, and all that are not one node's own. */
    readonly slices: readonly Slice[] | "pending" | "unavailable";
  };
  /** All policies, whichever nodes they select. */
  readonly policies: readonly Policy[];
  /** Each policy's `status.confirmedPlugins`, by its name. */
  readonly confirmedPlugins: ReadonlyMap<string, readonly string[]>;
  /** Plans as if every `releaseAfterSeconds` had passed. */
  readonly skipsReleaseWait?: boolean;
  /** No wait runs out, as while the CRD is missing. */
  readonly holdsReleases?: boolean;
  /** The cluster may have more policies than were given, so what the record credits to any other stays as it is. */
  readonly hasUnseenPolicies?: boolean;
  /** The caches that have not been current for a minute. Nothing is lowered or called safe on them. */
  readonly staleKinds?: readonly string[];
  readonly contests?: readonly Contest[];
  /** The policies whose `maxNodes` leaves no room to close this node. Unless given, those that its record says so of. */
  readonly overBudget?: readonly string[];
  /** The node's pods that the kubelet has refused, where they are not among `pods`. */
  readonly refused?: readonly Pod[];
  /** As the node's last plan found them. */
  readonly unusedLabels?: UnusedLabels | undefined;
  readonly now: number;
}

/** All that a step or a query may ask about a node. It is the same for every step of a plan. */
export interface Context extends PlanInput {
  readonly record: NodeRecord;
  readonly remembered: readonly Remembered[];
  readonly ownership: Ownership;
  /** The node has booted since restock last acted on it for one of its policies. */
  readonly rebooted: boolean;
}

export function contextOf(input: PlanInput): Context {
  const record = readRecord(input.node);
  const remembered = readRemembered(input.node, input.now);
  const ownership = ownershipOf(input, record);
  const seen = [
    ...ownership.live.map((policy) => bootSeenBy(policy, record, remembered)),
    ...ownership.releases.map(({ boot }) => boot ?? record.boot),
  ];
  return { ...input, record, remembered, ownership, rebooted: seen.some((boot) => isReboot(boot, input.node.boot)) };
}

export const isSameSubject = (a: Subject, b: Subject): boolean =>
  a.kind === "resource" && b.kind === "resource" ? a.name === b.name : a.kind === b.kind;

export const isBackedOff = ({ contests = [] }: Pick<PlanInput, "contests">, subject: Subject): boolean =>
  contests.some((contest) => contest.backedOff && isSameSubject(contest.subject, subject));
