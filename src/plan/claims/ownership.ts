// One name, one writer: which claim has the say over each name on a node.

import { own } from "../../model/collections.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import { EVERY_PLUGIN, isPattern, matchesPattern, STAND_IN } from "../../model/names.ts";
import { isYoung, namesOn, namesOwnedByNfd } from "../../model/node.ts";
import type { Pod } from "../../model/pod.ts";
import type { PlanInput } from "../input.ts";
import type { Declared } from "../record/schema.ts";
import type { Entry } from "./declared.ts";
import type { Claims, ServedClaim } from "./lifecycle.ts";

/** An entry that covers a name, with the claim that it is in. */
export interface Match {
  readonly claim: ServedClaim;
  readonly entry: Entry;
}

/** Who has the say over a name. */
export type Holder =
  | { readonly kind: "frozen" | "plugin" | "advertiser"; readonly policy: string }
  | { readonly kind: "device-class" | "node-feature-discovery" | "stand-in" };

export function describeHolder(holder: Holder): string {
  switch (holder.kind) {
    case "frozen":
      return `the policy ${holder.policy}, which is broken or in dryRun, still owns it`;
    case "plugin":
      return `the policy ${holder.policy} lists it under devicePlugins`;
    case "advertiser":
      return `the policy ${holder.policy} advertises it and takes precedence`;
    case "device-class":
      return "a DeviceClass serves it";
    case "node-feature-discovery":
      return "Node Feature Discovery owns it";
    case "stand-in":
      return "it is the stand-in's own resource";
  }
}

export const isExact = (matches: readonly Match[]): boolean => matches.some(({ entry }) => !isPattern(entry.name));

/** The policies that answer for these matches. A releasing claim has none to answer for it. */
export const policiesOf = (matches: readonly Match[] = []): string[] => [
  ...new Set(matches.filter(({ claim }) => claim.phase === "active").map(({ claim }) => claim.policy)),
];

/** The boots in which restock last acted on a plugin's name, one for each claim that has it or hands it over. */
export const bootsSeenFor = (name: string, matches: readonly Match[]): (string | undefined)[] =>
  matches.flatMap(({ claim }) => {
    const earlier = claim.phase === "active" ? claim.predecessors.filter(({ plugins }) => plugins.includes(name)) : [];
    return [claim, ...earlier].map(({ bootSeen }) => bootSeen);
  });

export interface Ownership {
  readonly advertised: ReadonlyMap<string, Match>;
  /** The names that may be stripped and pruned, each with the entries that cover it, exact ones first. */
  readonly plugins: ReadonlyMap<string, readonly Match[]>;
  /** The names that `devicePlugins` covers, but that the kubelet reports by itself. They are not in `plugins`. */
  readonly kubeletsOwn: ReadonlyMap<string, readonly Match[]>;
  readonly waitedFor: ReadonlySet<string>;
  /** The names that count towards a pattern, or an exact name itself. */
  membersOf(declared: string): string[];
  /** Who has a name, for the policy that does not. */
  holderOf(name: string): Holder | undefined;
}

/** The pod is older than its Node, which has just been recreated. */
export const isInherited = (pod: Pod, { node, now }: PlanInput): boolean =>
  isYoung(node, now) && pod.createdAt <= node.createdAt;

/** What the pods that a recreated Node has inherited want of plugins. */
export function namesOfInheritedPods(input: PlanInput): string[] {
  return (input.pods.items ?? [])
    .filter((pod) => pod.stage !== "finished" && isInherited(pod, input))
    .flatMap(({ requests, draResources }) =>
      [...requests].flatMap(([name, amount]) => (amount > 0 && !draResources.includes(name) ? name : [])),
    );
}

export function ownershipOf(input: PlanInput, { active, frozen, releasing }: Claims): Ownership {
  const { node, devices } = input;
  const all = active.flatMap((claim) => claim.resources.map((entry) => ({ claim, entry })));
  const under = (list: Declared["list"]) => all.filter(({ entry }) => entry.list === list);
  const namesIn = (matches: readonly Match[]) => matches.map(({ entry }) => entry.name);
  const matches = under("devicePlugins");
  const waitedFor = new Set(namesIn(under("waitFor")));
  const offered: Match[] = [
    ...under("advertise"),
    ...releasing.flatMap((claim) =>
      claim.advertised.map(({ name, count }): Match => ({ claim, entry: { list: "advertise", name, count } })),
    ),
  ];

  // Later entries win. A zero is harmless only for a name that really is a plugin's, so these are not stripped either.
  const holders = new Map<string, Holder>([[STAND_IN, { kind: "stand-in" }]]);
  for (const { policy, advertised } of frozen)
    for (const { name } of advertised) holders.set(name, { kind: "frozen", policy });
  for (const name of namesOwnedByNfd(node)) holders.set(name, { kind: "node-feature-discovery" });

  // Exact names count even while absent, so that writing one does not change which entries cover it.
  const hasPattern = matches.some(({ entry }) => isPattern(entry.name));
  const candidates = hasPattern ? new Set([...namesOn(node), ...namesIn(matches), ...namesOfInheritedPods(input)]) : [];
  const isAnothers = (name: string) =>
    waitedFor.has(name) ||
    offered.some(({ entry }) => entry.name === name) ||
    holders.get(name)?.kind === "node-feature-discovery" ||
    (!!node.capacity.get(name) && own(node.othersWrote, name) !== undefined && !namesIn(matches).includes(name));
  const matchable = [...candidates].filter((name) => !isAnothers(name));
  // A narrower pattern says that the name is a plugin's, and is told if it is wrong.
  const namesMatching = (pattern: string) =>
    matchable.filter(
      (name) => matchesPattern(pattern, name) && !(pattern === EVERY_PLUGIN && isKubeletsOwn(node, name)),
    );

  const plugins = new Map<string, Match[]>();
  const cover = (name: string, match: Match) => {
    if (!holders.has(name)) plugins.set(name, [...(plugins.get(name) ?? []), match]);
  };
  for (const match of matches) if (!isPattern(match.entry.name)) cover(match.entry.name, match);
  for (const match of matches)
    if (isPattern(match.entry.name)) for (const name of namesMatching(match.entry.name)) cover(name, match);
  for (const claim of releasing)
    for (const name of claim.plugins) cover(name, { claim, entry: { list: "devicePlugins", name } });

  for (const [name, [first]] of plugins) if (first) holders.set(name, { kind: "plugin", policy: first.claim.policy });
  const kubeletsOwn = new Map([...plugins].filter(([name]) => isKubeletsOwn(node, name)));
  for (const name of kubeletsOwn.keys()) plugins.delete(name);
  for (const { policy, plugins } of frozen)
    for (const name of plugins) if (!holders.has(name)) holders.set(name, { kind: "frozen", policy });
  // A positive value would hide the DRA driver. So such a name may be stripped, but is never advertised.
  for (const name of devices.draNames.keys()) if (!holders.has(name)) holders.set(name, { kind: "device-class" });

  const advertised = new Map<string, Match>();
  for (const match of offered) {
    if (holders.has(match.entry.name)) continue;
    holders.set(match.entry.name, { kind: "advertiser", policy: match.claim.policy });
    advertised.set(match.entry.name, match);
  }
  const membersOf = (name: string) => (isPattern(name) ? namesMatching(name) : [name]);
  return { advertised, plugins, kubeletsOwn, waitedFor, membersOf, holderOf: (name) => holders.get(name) };
}
