import { byName, groupBy, sortedSet } from "../model/collections.ts";
import type { DraNames } from "../model/dra.ts";
import { isKubeletsOwnName } from "../model/kubelet-names.ts";
import { covers, STAND_IN } from "../model/names.ts";
import type { Node } from "../model/node.ts";
import type { Count } from "../model/quantity.ts";
import { matchesAll, type Requirement, requirementsOf } from "../model/selector.ts";
import { type Spec, specSchema } from "./schema.ts";
import { MAX_CONFIRMED, type PolicyStatus } from "./status.ts";

export const GROUP = "restock.dev";
export const VERSION = "v1alpha1";
export const KIND = "NodeResourcePolicy";
export const PLURAL = "noderesourcepolicies";

export const POLICIES = { kind: KIND, plural: PLURAL, group: GROUP, versions: [VERSION] } as const;

export interface RawPolicy {
  metadata: { name: string; uid?: string; resourceVersion?: string; generation?: number };
  spec?: unknown;
  status?: PolicyStatus;
}

type Evaluation = Count | { kind: "missing"; key: string };

export type Expression = { kind: "compiled"; evaluate(node: Node): Evaluation } | { kind: "broken"; why: string };

interface Identity {
  readonly name: string;
  readonly uid: string;
  readonly generation: number;
}

export interface ValidPolicy extends Identity {
  readonly kind: "valid";
  readonly spec: Spec;
  readonly selector: readonly Requirement[];
  /** Of values and of minimums, by the entry's name, which is in one list only. A broken one stops that entry only. */
  readonly expressions: ReadonlyMap<string, Expression>;
}

/** Stored, yet refused by this release's schema: it was written under another version of the CRD. */
export interface BrokenPolicy extends Identity {
  readonly kind: "broken";
  readonly error: string;
}

export type Policy = ValidPolicy | BrokenPolicy;

export const fieldPath = (path: readonly PropertyKey[]): string =>
  path.map((part, index) => (typeof part === "number" ? `[${part}]` : `${index ? "." : ""}${String(part)}`)).join("");

/** Each expression in a spec, with its entry's name and its own path. */
export const expressionsIn = ({ advertise = [], devicePlugins = [] }: Spec) => [
  ...advertise.flatMap(({ name, expression: source }, index) =>
    source === undefined ? [] : { name, source, path: ["advertise", index, "expression"] },
  ),
  ...devicePlugins.flatMap(({ name, minimumExpression: source }, index) =>
    source === undefined ? [] : { name, source, path: ["devicePlugins", index, "minimumExpression"] },
  ),
];

/** A policy whose expressions have yet to be compiled. */
export type ParsedPolicy = Omit<ValidPolicy, "expressions"> | BrokenPolicy;

export function parsePolicy({ metadata: { name, uid = "", generation = 0 }, spec: raw }: RawPolicy): ParsedPolicy {
  const { data: spec, error } = specSchema.safeParse(raw);
  if (spec) return { kind: "valid", name, uid, generation, spec, selector: requirementsOf(spec.nodeSelector) };
  const errors = error.issues.map(({ path, message }) => `${fieldPath(["spec", ...path])}: ${message}`);
  return { kind: "broken", name, uid, generation, error: errors.join("; ") };
}

export const isValid = (policy: Policy): policy is ValidPolicy => policy.kind === "valid";

/** A policy that may cause writes: neither broken nor in `dryRun`. */
export const isLive = (policy: Policy): boolean => isValid(policy) && !policy.spec.dryRun;

export const selects = (policy: Policy, node: Node): boolean =>
  isValid(policy) && matchesAll(policy.selector, node.labels);

export const livePoliciesOf = (policies: readonly Policy[], node: Node): ValidPolicy[] =>
  policies.filter((policy): policy is ValidPolicy => isLive(policy) && selects(policy, node));

/** The order in which policies win a name. */
export const strongestFirst = (a: ValidPolicy, b: ValidPolicy): number =>
  b.spec.priority - a.spec.priority || byName(a, b);

/** For a preview. A change counts, however long its release or its turn would wait. */
export const withoutDryRun = (policy: ValidPolicy): ValidPolicy => ({
  ...policy,
  spec: { ...policy.spec, dryRun: false, releaseAfterSeconds: 0, rolloutSeconds: 0 },
});

/** The DRA drivers that a policy names. */
export const driversNamedBy = (policy: Policy): string[] =>
  isValid(policy)
    ? sortedSet([
        ...(policy.spec.draDrivers ?? []).map(({ name }) => name),
        ...(policy.spec.devicePlugins ?? []).flatMap(({ draDriver }) => draDriver ?? []),
      ])
    : [];

/** The DaemonSets that a policy names as its plugins, each as `namespace/name`. */
export const daemonSetsNamedBy = (policy: Policy): string[] =>
  isValid(policy) ? (policy.spec.devicePlugins ?? []).flatMap(({ daemonSet }) => daemonSet ?? []) : [];

/** Whether a node's readiness for this policy may rest on ResourceSlices. */
export function usesDra(policy: Policy, draNames: DraNames): boolean {
  if (!isValid(policy)) return false;
  const { advertise = [], devicePlugins = [], waitFor = [] } = policy.spec;
  return (
    driversNamedBy(policy).length > 0 ||
    [...advertise, ...devicePlugins, ...waitFor].some(({ name }) =>
      [...draNames.keys()].some((served) => covers(name, served)),
    )
  );
}

/** The ways of removing a pod that a policy's `recovery` asks for. */
export function removalsOf(policy: Policy): ("delete" | "evict")[] {
  const { deleteRefusedPods, evictPodsWithoutDevice, restartPlugins } = (isValid(policy) && policy.spec.recovery) || {};
  return [
    ...(deleteRefusedPods || restartPlugins ? ["delete" as const] : []),
    ...(evictPodsWithoutDevice ? ["evict" as const] : []),
  ];
}

/** What a node shows of the names under a policy's `devicePlugins`. */
export interface Sighting {
  /** Those that its kubelet reports for a plugin. */
  readonly reported: readonly string[];
  /** Those that it has from another writer. */
  readonly foreign: readonly string[];
}

/** `status.confirmedPlugins`, from the names that are there and what the matched nodes show now. */
export function confirmedPluginsOf(policy: Policy, stored: readonly string[], seen: readonly Sighting[]): string[] {
  const entries = isValid(policy) ? (policy.spec.devicePlugins ?? []) : undefined;
  const reports = groupBy(
    seen.flatMap(({ reported }) => reported),
    String,
  );
  const foreign = new Set(seen.flatMap((each) => each.foreign));
  const isExact = (name: string) => entries?.some((entry) => entry.name === name) ?? true;
  const isCovered = (name: string) => entries?.some((entry) => covers(entry.name, name)) && !foreign.has(name);
  // Some plugins make a name for each device. Then those that many nodes have come first.
  const weightOf = (name: string) => (isExact(name) ? Number.MAX_SAFE_INTEGER : (reports.get(name)?.length ?? 0));
  return sortedSet([...stored, ...reports.keys()])
    .filter((name) => (isExact(name) || isCovered(name)) && !isKubeletsOwnName(name) && name !== STAND_IN)
    .sort((a, b) => weightOf(b) - weightOf(a))
    .slice(0, MAX_CONFIRMED)
    .sort();
}
