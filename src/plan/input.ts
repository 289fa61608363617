import type { Policy } from "../api/policy.ts";
import type { PolicyStatus } from "../api/status.ts";
import type { DraNames, Slice, TaintRule } from "../model/dra.ts";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import type { DaemonSet } from "../model/workload.ts";

/** What restock and another writer can fight over. */
export type Subject = { readonly kind: "resource"; readonly name: string } | { readonly kind: "taints" | "record" };

/** Another writer keeps undoing restock's writes to this subject. */
export interface Contest {
  readonly subject: Subject;
  /** It must not be written yet. */
  readonly backedOff: boolean;
}

export interface CurrentPods {
  readonly freshness: "current";
  readonly items: readonly Pod[];
}

export const currentPods = (items: readonly Pod[] = []): CurrentPods => ({ freshness: "current", items });

/** A node's pods, and how far they can be trusted. Nothing is lowered, removed or called safe unless they are current. */
export type Pods =
  | CurrentPods
  /** The caches of these `kinds` have been behind for a minute. The pods are given unless theirs is one of them. */
  | { readonly freshness: "stale"; readonly kinds: readonly string[]; readonly items?: readonly Pod[] | undefined }
  /** `listing`: the first list is under way. `interrupted`: that list or the watch has failed. `off`: never watched. */
  | { readonly freshness: "listing" | "interrupted" | "off"; readonly items?: undefined };

/** The listed labels that no pod needs, and since when. */
export type UnusedLabels = ReadonlyMap<string, number>;

export interface PlanInput {
  readonly node: Node;
  readonly pods: Pods;
  /** The pods that wait for a node and request an extended resource. Undefined until they are listed. */
  readonly queued?: readonly Pod[] | undefined;
  /** The node's pods that the kubelet has refused, where they are not among `pods`. */
  readonly refused?: readonly Pod[];
  readonly devices: {
    readonly draNames: DraNames;
    /** The node's own slices, and all that are not one node's own. */
    readonly slices: readonly Slice[] | "pending" | "unavailable";
    readonly taintRules?: readonly TaintRule[] | undefined;
  };
  /** At least those that the policies name, if they exist. Undefined where they cannot be read. */
  readonly daemonSets?: readonly DaemonSet[] | "pending" | undefined;
  /** All policies, whichever nodes they select. */
  readonly policies: readonly Policy[];
  /** What plans need of each policy's status, by its name. An edit that is not there yet counts as made just now. */
  readonly statuses: ReadonlyMap<string, Pick<PolicyStatus, "confirmedPlugins" | "edits"> | undefined>;
  /** Plans as if the node's turn had come in the rollouts of these policies. */
  readonly skipsRolloutOf?: readonly string[];
  /** Plans as if every `releaseAfterSeconds` had passed. */
  readonly skipsReleaseWait?: boolean;
  /** No wait runs out, as while the CRD is missing. */
  readonly holdsReleases?: boolean;
  /** The cluster may have more policies than were given, so the claim of any other is frozen. */
  readonly hasUnseenPolicies?: boolean;
  readonly contests?: readonly Contest[];
  /** The policies whose `maxNodes` leaves no room to close this node. Unless given, those that its record says so of. */
  readonly overBudget?: readonly string[];
  /** The DaemonSets whose pod the hourly limit lets restock restart on this node. Unless given, none is restarted. */
  readonly allowedRestarts?: readonly string[] | undefined;
  /** As the node's last plan found them. */
  readonly unusedLabels?: UnusedLabels | undefined;
  readonly now: number;
}

export const isSameSubject = (a: Subject, b: Subject): boolean =>
  a.kind === "resource" && b.kind === "resource" ? a.name === b.name : a.kind === b.kind;

export const isBackedOff = ({ contests = [] }: Pick<PlanInput, "contests">, subject: Subject): boolean =>
  contests.some((contest) => contest.backedOff && isSameSubject(contest.subject, subject));
