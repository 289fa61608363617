// One name, one writer: which policy has the say over each name on a node.

import { isLive, livePoliciesOf, strongestFirst, type ValidPolicy } from "../../api/policy.ts";
import type { PluginEntry } from "../../api/schema.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import { covers, isPattern, matchesPattern } from "../../model/names.ts";
import { type Node, namesOn, namesOwnedByNfd } from "../../model/node.ts";
import type { PlanInput } from "../context.ts";
import type { NodeRecord, PolicyRecord } from "../record/schema.ts";
import { declaredValue, type Resolved, recordedValue } from "./declared.ts";
import { type Release, releasesOf } from "./release.ts";

export interface PluginMatch {
  /** Undefined for a name that is served from the record until its release. */
  readonly policy: ValidPolicy | undefined;
  readonly entry: PluginEntry;
}

/** Who has the say over a name. */
export type Holder =
  | { readonly kind: "frozen" | "plugin" | "advertiser"; readonly policy: string }
  | { readonly kind: "device-class" | "node-feature-discovery" };

export function describeHolder(holder: Holder): string {
  switch (holder.kind) {
    case "frozen":
      return `the policy ${holder.policy}, which is broken or in dryRun, still holds it`;
    case "plugin":
      return `the policy ${holder.policy} lists it under devicePlugins`;
    case "advertiser":
      return `the policy ${holder.policy} advertises it and takes precedence`;
    case "device-class":
      return "a DeviceClass serves it";
    case "node-feature-discovery":
      return "Node Feature Discovery owns it";
  }
}

export const isExact = (matches: readonly PluginMatch[]): boolean =>
  matches.some(({ entry }) => !isPattern(entry.name));

/** An earlier release may have recorded one of the kubelet's own names as a plugin's. */
export const withoutKubeletsOwn = (owner: PolicyRecord, node: Node): PolicyRecord => ({
  ...owner,
  plugins: owner.plugins.filter((name) => !isKubeletsOwn(node, name)),
});

export interface Ownership {
  /** The live policies that select the node, the strongest first. */
  readonly live: readonly ValidPolicy[];
  /** The records of policies that are broken or in `dryRun`. They stay exactly as they are. */
  readonly frozen: readonly PolicyRecord[];
  /** What the node has lost and is still served, and what it loses for good with this plan. */
  readonly releases: readonly Release[];
  readonly ended: readonly Release[];
  /** Whether restock acts on the node at all: for a live policy, or until a release. */
  readonly isServed: boolean;
  /** With no policy, the name is served from the record until its release. */
  readonly advertised: ReadonlyMap<string, { readonly policy: ValidPolicy | undefined; readonly value: Resolved }>;
  /** The names that may be stripped and pruned, each with the entries that cover it, exact ones first. */
  readonly plugins: ReadonlyMap<string, readonly PluginMatch[]>;
  /** The names that `devicePlugins` covers, but that the kubelet reports by itself. They are not in `plugins`. */
  readonly kubeletsOwn: ReadonlyMap<string, readonly PluginMatch[]>;
  readonly waitedFor: ReadonlySet<string>;
  /** The names that count towards a pattern. */
  namesMatching(pattern: string): string[];
  /** Who has a name, for the policy that does not. */
  holderOf(name: string): Holder | undefined;
}

export function ownershipOf(input: PlanInput, record: NodeRecord): Ownership {
  const { node, policies, devices, hasUnseenPolicies = false } = input;
  const live = livePoliciesOf(policies, node).sort(strongestFirst);
  const frozen = record.policies.filter((owner) => {
    const policy = policies.find(({ name }) => name === owner.name);
    return policy ? !isLive(policy) : hasUnseenPolicies;
  });
  const matches = live.flatMap((policy) => (policy.spec.devicePlugins ?? []).map((entry) => ({ policy, entry })));
  const waitedFor = new Set(live.flatMap(({ spec }) => (spec.waitFor ?? []).map(({ name }) => name)));
  const declared = new Set(live.flatMap(({ spec }) => (spec.advertise ?? []).map(({ name }) => name)));

  // Later entries win. A zero is harmless only for a name that really is a plugin's, so these are not stripped either.
  const holders = new Map<string, Holder>();
  const frozenBy = ({ name }: PolicyRecord): Holder => ({ kind: "frozen", policy: name });
  for (const owner of frozen) for (const name of owner.advertised) holders.set(name, frozenBy(owner));
  for (const name of namesOwnedByNfd(node)) holders.set(name, { kind: "node-feature-discovery" });

  // Exact names count even while absent, so that writing one does not change which entries cover it.
  const known = new Set([...namesOn(node), ...matches.map(({ entry }) => entry.name)]);
  const namesMatching = (pattern: string) =>
    [...known].filter((name) => matchesPattern(pattern, name) && !declared.has(name) && !waitedFor.has(name));

  const plugins = new Map<string, PluginMatch[]>();
  const cover = (name: string, match: PluginMatch) => {
    if (!holders.has(name)) plugins.set(name, [...(plugins.get(name) ?? []), match]);
  };
  for (const match of matches) if (!isPattern(match.entry.name)) cover(match.entry.name, match);
  for (const match of matches)
    if (isPattern(match.entry.name)) for (const name of namesMatching(match.entry.name)) cover(name, match);

  for (const [name, [first]] of plugins)
    if (first?.policy) holders.set(name, { kind: "plugin", policy: first.policy.name });
  const kubeletsOwn = new Map([...plugins].filter(([name]) => isKubeletsOwn(node, name)));
  for (const name of kubeletsOwn.keys()) plugins.delete(name);
  for (const owner of frozen)
    for (const name of owner.plugins) if (!holders.has(name)) holders.set(name, frozenBy(owner));

  const isTaken = (name: string) =>
    holders.has(name) ||
    declared.has(name) ||
    waitedFor.has(name) ||
    matches.some(({ entry }) => covers(entry.name, name));
  const { releases, ended } = releasesOf(
    input,
    record.policies.filter((owner) => !frozen.includes(owner)).map((owner) => withoutKubeletsOwn(owner, node)),
    live,
    isTaken,
  );
  for (const name of releases.flatMap((release) => release.plugins))
    plugins.set(name, [{ policy: undefined, entry: { name } }]);

  // A positive value would hide the DRA driver. So such a name may be stripped, but is never advertised.
  for (const name of devices.served.keys()) if (!holders.has(name)) holders.set(name, { kind: "device-class" });
  const advertised = new Map<string, { policy: ValidPolicy | undefined; value: Resolved }>();
  for (const policy of live) {
    for (const entry of policy.spec.advertise ?? []) {
      if (holders.has(entry.name)) continue;
      holders.set(entry.name, { kind: "advertiser", policy: policy.name });
      advertised.set(entry.name, { policy, value: declaredValue(policy, entry, node) });
    }
  }
  for (const release of releases) {
    for (const name of release.advertised.filter((each) => !holders.has(each) && !plugins.has(each)))
      advertised.set(name, { policy: undefined, value: recordedValue(release, name) });
  }
  const isServed = live.length + releases.length > 0;
  return {
    live,
    frozen,
    releases,
    ended,
    isServed,
    advertised,
    plugins,
    kubeletsOwn,
    waitedFor,
    namesMatching,
    holderOf: (name) => holders.get(name),
  };
}
