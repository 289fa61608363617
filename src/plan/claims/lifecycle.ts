// The life of a policy's claim on a node. Every plan begins by working out which phase each claim is in.
//
//   active     The policy is live and selects the node.
//   frozen     The policy is broken or in dryRun. The claim stays exactly as it is.
//   releasing  The node has lost the policy, or some of its names. It is served from the claim, in case that is a mistake.
//   released   Nothing is done. The claim is kept for a day: if the policy returns and the node has rebooted meanwhile,
//              its plugins' values are stripped.

import { isLive, isValid, livePoliciesOf, strongestFirst, type ValidPolicy } from "../../api/policy.ts";
import { DEFAULT_RELEASE_SECONDS } from "../../api/schema.ts";
import { compareText } from "../../model/collections.ts";
import { isKubeletsOwn } from "../../model/kubelet-names.ts";
import { covers } from "../../model/names.ts";
import { type Node, namesOwnedByNfd } from "../../model/node.ts";
import { isPlausible, startedOrNow } from "../../model/time.ts";
import type { PlanInput } from "../input.ts";
import { withinBudget } from "../record/codecs.ts";
import { isReleased, type NodeRecord, UNKNOWN_POLICY } from "../record/record.ts";
import { type Claim, type Declared, isClosed } from "../record/schema.ts";
import { isReboot } from "./boot.ts";
import { type Entry, entriesOf } from "./declared.ts";
import { type ReleasingClaim, releasedAt, releaseRequestOf } from "./release.ts";
import { type RolloutSlot, slotsOf, untilTheirSlots } from "./rollout.ts";

const REMEMBERED_MS = 86_400_000;

const forgottenAt = ({ since = 0 }: Claim): number => since + REMEMBERED_MS;

export type ServedClaim = ActiveClaim | ReleasingClaim;

export interface Claims {
  /** The strongest first. */
  readonly active: readonly ActiveClaim[];
  readonly frozen: readonly Claim[];
  readonly releasing: readonly ReleasingClaim[];
  readonly released: readonly Claim[];
  /** Those that restock acts for: the active and the releasing. */
  readonly served: readonly ServedClaim[];
}

export function isFrozen(claim: Claim, input: Pick<PlanInput, "policies" | "hasUnseenPolicies">): boolean {
  const { policies, hasUnseenPolicies = false } = input;
  if (isReleased(claim)) return false;
  // A claim that has lost its name could be any policy's.
  if (claim.policy === UNKNOWN_POLICY) return hasUnseenPolicies || !policies.every(isLive);
  const policy = policies.find(({ name }) => name === claim.policy);
  return policy ? !isLive(policy) : hasUnseenPolicies;
}

const isResource = ({ list }: Declared): boolean => list !== "draDrivers" && list !== "nodeConditions";

/** The guard zeroes what the record lists, and an earlier release may have listed one of the kubelet's own names. */
const withoutKubeletsOwn = (claim: Claim, node: Node): Claim => ({
  ...claim,
  plugins: claim.plugins.filter((name) => !isKubeletsOwn(node, name)),
});

/** What is left of a claim once the active and the frozen ones, and other writers, have taken theirs. */
function remainderOf(claim: Claim, node: Node, active: readonly ActiveClaim[], frozen: readonly Claim[]): Claim[] {
  const isDeclared = (matches: (entry: Declared) => boolean) => active.some(({ resources }) => resources.some(matches));
  const isTaken = (name: string) =>
    isDeclared((entry) => isResource(entry) && entry.name === name) ||
    frozen.some(({ advertised }) => advertised.some((each) => each.name === name)) ||
    namesOwnedByNfd(node).includes(name);
  const advertised = claim.advertised.filter(
    ({ name }) => !isTaken(name) && frozen.every(({ plugins }) => !plugins.includes(name)),
  );
  const plugins = claim.plugins.filter(
    (name) => !isTaken(name) && !isDeclared((entry) => covers(entry.name, name)) && !isKubeletsOwn(node, name),
  );
  const hasNames = advertised.length + plugins.length > 0;
  const hasKey = ({ source }: ActiveClaim) => source.spec.gate?.taintKey === claim.gate?.key;

  const sibling = active.find(({ policy }) => policy === claim.policy);
  if (sibling) {
    if (!hasNames) return [];
    const names = [...advertised.map(({ name }) => name), ...plugins];
    const resources = claim.resources?.filter((entry) => names.some((name) => covers(entry.name, name)));
    // Taking the gate out of a policy is an off switch, and works at once.
    return [{ ...claim, advertised, plugins, resources, gate: hasKey(sibling) ? claim.gate : undefined, supply: [] }];
  }
  const isAskedStill = (old: Declared) => isDeclared(({ list, name }) => list === old.list && name === old.name);
  const hasOwnGate = claim.gate !== undefined && !(active.some(hasKey) && (claim.resources ?? []).every(isAskedStill));
  // Even with no names and no gate, the last claim on a node keeps its warnings going.
  const isLast = active.length === 0 && !isReleased(claim);
  return hasNames || hasOwnGate || isLast ? [{ ...claim, advertised, plugins, supply: [] }] : [];
}

function asReleasing(claim: Claim, { node, policies, now }: PlanInput, active: readonly ActiveClaim[]): ReleasingClaim {
  // While the policy exists it has the say, so that lowering the field ends a wait.
  const source = policies.filter(isValid).find(({ name }) => name === claim.policy);
  return {
    ...claim,
    phase: "releasing",
    since: startedOrNow(claim.since, now),
    releaseAfterSeconds: (source?.spec ?? claim).releaseAfterSeconds ?? DEFAULT_RELEASE_SECONDS,
    hasLeft: active.every(({ policy }) => policy !== claim.policy),
    rebooted: isReboot(claim.bootSeen, node.boot),
  };
}

function isOver(claim: ReleasingClaim, { node, now, skipsReleaseWait, holdsReleases }: PlanInput): boolean {
  if (skipsReleaseWait || releaseRequestOf(node).includes(claim.policy)) return true;
  return !holdsReleases && (claim.releaseAfterSeconds === 0 || now >= releasedAt(claim));
}

const asReleased = ({ policy, bootSeen, plugins, gate }: Claim, now: number): Claim => ({
  policy,
  phase: "released",
  since: now,
  bootSeen,
  advertised: [],
  plugins,
  gate,
  supply: [],
});

export function resolveClaims(input: PlanInput, record: NodeRecord): Claims {
  const { node, policies, now } = input;
  const live = livePoliciesOf(policies, node).sort(strongestFirst);
  const stored = record.claims.filter(
    (claim) => !isReleased(claim) || (isPlausible(claim.since ?? 0, now) && now < forgottenAt(claim)),
  );
  const ownOf = (name: string) => stored.find(({ policy, phase }) => policy === name && phase === "active");
  const storedFrozen = stored.filter((claim) => isFrozen(claim, input));
  const others = stored.filter((claim) => !storedFrozen.includes(claim));
  // A frozen claim keeps its names from live policies, unless it was losing them anyway, or may well be one of theirs.
  const yields = ({ policy, phase }: Claim) => phase === "releasing" || policy === UNKNOWN_POLICY;
  const left = stored.filter((claim) =>
    storedFrozen.includes(claim) ? yields(claim) : live.every(({ name }) => ownOf(name) !== claim),
  );

  const active = live.map((source) =>
    activeClaimOf(source, input, {
      all: stored,
      own: ownOf(source.name),
      left,
      frozen: storedFrozen,
      boot: record.boot,
    }),
  );
  const frozen = storedFrozen.flatMap((claim) =>
    yields(claim) ? remainderOf(claim, node, active, []) : withoutKubeletsOwn(claim, node),
  );
  const lost = others
    .filter((claim) => !isReleased(claim))
    .flatMap((claim) => remainderOf(claim, node, active, frozen))
    .map((claim) => asReleasing(claim, input, active))
    .sort((a, b) => compareText(a.policy, b.policy) || a.since - b.since);
  const releasing = lost.filter((claim) => !isOver(claim, input));

  const isServed = (name: string) => releasing.some(({ plugins }) => plugins.includes(name));
  const released = [
    ...lost.filter((claim) => !releasing.includes(claim)).map((claim) => asReleased(claim, now)),
    ...others.filter(isReleased),
  ]
    .map((claim) => ({ ...claim, plugins: claim.plugins.filter((name) => !isServed(name)) }))
    .flatMap((claim) => remainderOf(claim, node, active, frozen));
  return {
    active,
    frozen,
    releasing,
    // One claim's names were within the budget while it was active, so the newest two always fit.
    released: withinBudget(released, ({ policy, plugins }) => Math.min(policy.length + plugins.join().length, 5000)),
    served: [...active, ...releasing],
  };
}

/** The times at which a claim moves on by itself. */
export const claimWakes = ({ active, releasing, released }: Claims): number[] => [
  ...active.flatMap(({ slots }) => slots.map(({ at }) => at)),
  ...releasing.map(releasedAt),
  ...released.map(forgottenAt),
];

/** A served claim, without what was only worked out for this plan. */
export function toStored({ policy, phase, since, releaseAfterSeconds, resources, advertised, plugins }: ServedClaim) {
  const stored = releaseAfterSeconds === DEFAULT_RELEASE_SECONDS ? undefined : releaseAfterSeconds;
  return { policy, phase, since, releaseAfterSeconds: stored, resources, advertised, plugins };
}

/** The claim of a live policy that selects the node, with all that it takes over from earlier claims. */
export interface ActiveClaim extends Claim {
  readonly phase: "active";
  readonly source: ValidPolicy;
  readonly resources: readonly Entry[];
  /** The changes of its advertised values that have yet to reach this node. */
  readonly slots: readonly RolloutSlot[];
  /** The claims that it takes over from with this plan. */
  readonly predecessors: readonly Claim[];
  /** The node has booted since it, or one of those, last saw it. */
  readonly rebooted: boolean;
}

export interface Stored {
  readonly all: readonly Claim[];
  /** The policy's own active claim. */
  readonly own: Claim | undefined;
  /** The claims that a live policy may take from. */
  readonly left: readonly Claim[];
  readonly frozen: readonly Claim[];
  /** The node's own last boot. */
  readonly boot: string | undefined;
}

/** A policy may come back under a new name, so it follows any claim whose plugin or taint key it has. */
function predecessorsOf({ name, spec }: ValidPolicy, { own, left, frozen }: Stored): Claim[] {
  const takesPlugin = ({ plugins }: Claim) =>
    plugins.some(
      (plugin) => !own?.plugins.includes(plugin) && spec.devicePlugins?.some((entry) => covers(entry.name, plugin)),
    );
  if (own) return left.filter(takesPlugin);
  const hasKey = ({ gate }: Claim) => gate !== undefined && gate.key === spec.gate?.taintKey;
  return [
    ...left.filter((claim) => claim.policy === name || hasKey(claim) || takesPlugin(claim)),
    ...frozen.filter(takesPlugin),
  ];
}

function activeClaimOf(source: ValidPolicy, input: PlanInput, stored: Stored): ActiveClaim {
  const { node } = input;
  const { name, spec } = source;
  const { own } = stored;
  const predecessors = predecessorsOf(source, stored);
  const bootSeen = own ? own.bootSeen : stored.boot;
  const owed = [own, ...predecessors].find((claim) => isClosed(claim?.gate) || claim?.gate?.state === "due");
  const entries = entriesOf(source, node);
  const slots = slotsOf(source, entries, input, stored);
  return {
    policy: name,
    phase: "active",
    bootSeen,
    releaseAfterSeconds: spec.releaseAfterSeconds,
    resources: untilTheirSlots(entries, slots),
    slots,
    advertised: own?.advertised ?? [],
    plugins: own?.plugins ?? [],
    gate: (owed ?? own ?? predecessors.find(({ policy }) => policy === name))?.gate,
    supply: own?.supply ?? [],
    source,
    predecessors,
    rebooted: isReboot(bootSeen, node.boot) || predecessors.some((claim) => isReboot(claim.bootSeen, node.boot)),
  };
}
