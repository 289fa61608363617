// The nodes that a command looks at, and all that bears on them. Only here does a command get a planner's input.

import { expressionsIn, type Policy, parsePolicy, type RawPolicy } from "../api/policy.ts";
import type { PolicyStatus } from "../api/status.ts";
import { groupBy } from "../model/collections.ts";
import { asksForAny } from "../model/container.ts";
import { type DeviceClass, type DraNames, draNamesOf, type Slice, type TaintRule } from "../model/dra.ts";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import type { DaemonSet } from "../model/workload.ts";
import { type CurrentPods, currentPods, type PlanInput } from "../plan/index.ts";

/** The library for expressions is slow to load, so only a policy that has one loads it. */
export async function loadPolicy(raw: RawPolicy): Promise<Policy> {
  const policy = parsePolicy(raw);
  if (policy.kind === "broken") return policy;
  if (expressionsIn(policy.spec).length === 0) return { ...policy, expressions: new Map() };
  return (await import("../api/expression.ts")).withExpressions(policy);
}

export interface StoredPolicy {
  readonly policy: Policy;
  readonly status?: PolicyStatus | undefined;
}

export const storedPolicies = (raws: readonly RawPolicy[]): Promise<StoredPolicy[]> =>
  Promise.all(raws.map(async (raw) => ({ policy: await loadPolicy(raw), status: raw.status })));

/** What a source holds. A kind is left out if it was not asked for, or could not be read. */
export interface Objects {
  readonly nodes: readonly Node[];
  readonly pods?: readonly Pod[] | undefined;
  readonly policies?: readonly StoredPolicy[] | undefined;
  readonly classes?: readonly DeviceClass[] | undefined;
  readonly slices?: readonly Slice[] | undefined;
  readonly taintRules?: readonly TaintRule[] | undefined;
  readonly daemonSets?: readonly DaemonSet[] | undefined;
}

export type NodeInput = PlanInput & { readonly pods: CurrentPods };

type Known = Pick<PlanInput, "policies" | "statuses" | "holdsReleases" | "now"> &
  Omit<Objects, "nodes" | "policies" | "classes"> & { readonly draNames: DraNames };

/** Gives the planner's input for any node, or for a newer copy of one. */
export function inputsFor(known: Known): (node: Node) => NodeInput {
  const { policies, statuses, holdsReleases = false, now, draNames, slices, taintRules, daemonSets } = known;
  const pods = groupBy(known.pods ?? [], ({ nodeName }) => nodeName);
  const slicesByNode = groupBy(slices ?? [], ({ nodeName }) => nodeName);
  const queued = (pods.get("") ?? []).filter((pod) => pod.stage !== "finished" && asksForAny(pod.containers));
  return (node) => ({
    node,
    pods: currentPods(pods.get(node.name)),
    queued,
    devices: {
      draNames,
      taintRules,
      slices: slices ? [node.name, ""].flatMap((name) => slicesByNode.get(name) ?? []) : "unavailable",
    },
    daemonSets,
    policies,
    statuses,
    holdsReleases,
    now,
  });
}

export function fleetOf({ policies: stored, classes = [], ...objects }: Objects, now: number) {
  const known = {
    ...objects,
    policies: (stored ?? []).map(({ policy }) => policy),
    statuses: new Map(stored?.map(({ policy, status }) => [policy.name, status])),
    /** False if the cluster has no CRD, or the policies could not be read. */
    hasPolicies: stored !== undefined,
    draNames: draNamesOf(classes),
    now,
  };
  // With no policies, a node's record stands for them, as it does for the controller.
  return { ...known, inputOf: inputsFor({ ...known, holdsReleases: !known.hasPolicies }) };
}

export type Fleet = ReturnType<typeof fleetOf>;
