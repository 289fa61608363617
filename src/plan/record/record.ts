// Reads and writes restock's annotations on a node.
import { own, sortedSet } from "../../model/collections.ts";
import { forLast, memoized } from "../../model/memo.ts";
import type { Node } from "../../model/node.ts";
import { MAX_COUNT } from "../../model/quantity.ts";
import { isOwnTaint } from "../../model/taint.ts";
import { extendedNames } from "./codecs.ts";
import { migrated, RETIRED_ANNOTATIONS } from "./migration.ts";
import { type Claim, EMPTY_STATE, type State, stateSchema } from "./schema.ts";

/** The guard reads these two lists. */
const ADVERTISED = "restock.dev/advertised";
const PLUGINS = "restock.dev/plugins";
/** The guard writes `bootID/time` here as it strips. */
export const STRIPPED = "restock.dev/stripped-at-boot";
export const BOOT = "restock.dev/boot";
export const STATE = "restock.dev/state";

/** The annotations to have; undefined for those that should be absent. */
export type Annotations = Readonly<Record<string, string | undefined>>;

const without = (keys: readonly string[]): Annotations => Object.fromEntries(keys.map((key) => [key, undefined]));
const RETIRED = without(RETIRED_ANNOTATIONS);
export const NO_RECORD = { ...RETIRED, ...without([ADVERTISED, PLUGINS, STRIPPED, BOOT, STATE]) };

/** The names of all claims together. */
export interface ListedNames {
  readonly advertised: readonly string[];
  readonly plugins: readonly string[];
  /** The plugins' names of released claims. No guard sees those. */
  readonly releasedPlugins: readonly string[];
}

export interface NodeRecord extends State, ListedNames {
  /** The last boot that restock acted on for any claim. */
  readonly boot: string | undefined;
  /** The state could not be read, so the claims are only what the rest of the node shows. */
  readonly isUnreadable: boolean;
}

/** Owns what was on a node whose state could not be read. No real policy can have this name. */
export const UNKNOWN_POLICY = "(unknown)";

export const isReleased = ({ phase }: Pick<Claim, "phase">): boolean => phase === "released";

export function listedNames(claims: readonly Pick<Claim, "phase" | "advertised" | "plugins">[]): ListedNames {
  const [advertised, plugins, releasedPlugins]: [string[], string[], string[]] = [[], [], []];
  for (const claim of claims) {
    for (const { name } of claim.advertised) advertised.push(name);
    for (const name of claim.plugins) (isReleased(claim) ? releasedPlugins : plugins).push(name);
  }
  return { advertised: sortedSet(advertised), plugins: sortedSet(plugins), releasedPlugins };
}

function tryState(read: () => State): State | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

// The codec costs more than all the rest of a plan. The nodes of a pool share their state but for the times of their last
// boot, so those are read and written apart.
const bootTimes = stateSchema.pick({ bootedAt: true, bootToldAt: true });
const decodeShared = memoized(JSON.stringify, (json: object) => stateSchema.parse(json), 256);
const encodeShared = memoized(JSON.stringify, (state: State) => stateSchema.encode(state), 256);

const decode = (text: string): State | undefined =>
  tryState(() => {
    const { bootedAt, bootToldAt, ...shared } = JSON.parse(text);
    return { ...decodeShared(shared), ...bootTimes.parse({ bootedAt, bootToldAt }) };
  });

const encode = ({ bootedAt, bootToldAt, ...shared }: State): string =>
  JSON.stringify({ ...encodeShared(shared), ...bootTimes.encode({ bootedAt, bootToldAt }) });

/** What the guard's lists and restock's taints show, so that a damaged state costs the node nothing. */
function salvagedClaims({ annotations, capacity, taints }: Node): Claim[] {
  const listed = (key: string) => extendedNames(own(annotations, key)?.split(","));
  const empty = { policy: UNKNOWN_POLICY, phase: "active", advertised: [], plugins: [], supply: [] } as const;
  const countOf = (name: string) => Math.min(capacity.get(name) ?? 0, MAX_COUNT) || undefined;
  const advertised = listed(ADVERTISED).map((name) => ({ name, count: countOf(name) }));
  const plugins = listed(PLUGINS).filter((name) => !listed(ADVERTISED).includes(name));
  return [
    ...(advertised.length + plugins.length > 0 ? [{ ...empty, advertised, plugins }] : []),
    ...taints.filter(isOwnTaint).map(({ key }): Claim => ({ ...empty, gate: { key, state: "unknown" } })),
  ];
}

function stateOn(node: Node): State | undefined {
  const has = (key: string) => own(node.annotations, key) !== undefined;
  const text = own(node.annotations, STATE);
  if (text === undefined && (has(ADVERTISED) || has(PLUGINS))) return undefined;
  if (text === undefined && !RETIRED_ANNOTATIONS.some(has)) return EMPTY_STATE;
  return (text === undefined ? undefined : decode(text)) ?? tryState(() => stateSchema.parse(migrated(text, node)));
}

export const readRecord = forLast((node: Node): NodeRecord => {
  const state = stateOn(node);
  const boot = own(node.annotations, BOOT);
  const claims = (state?.claims ?? salvagedClaims(node)).map((claim) => ({
    ...claim,
    bootSeen: claim.bootSeen ?? boot,
  }));
  return { ...(state ?? EMPTY_STATE), claims, ...listedNames(claims), boot, isUnreadable: state === undefined };
});

/** How much of each name the node is known to have had. A name may come more than once. */
export const supplyOnRecord = ({ counts, claims }: State): { name: string; count: number }[] => [
  ...counts,
  ...claims.flatMap(({ supply }) => supply),
];

/** The claims that a node's record holds, but for the released. */
export const claimsOn = (node: Node): Claim[] => readRecord(node).claims.filter((claim) => !isReleased(claim));

/** A claim that has seen `boot` does not store it, so that the nodes of a pool can share one state. */
const stateText = (state: State, boot: string | undefined): string =>
  encode({
    ...state,
    claims: state.claims.map((claim) => ({ ...claim, bootSeen: claim.bootSeen === boot ? undefined : claim.bootSeen })),
  });

/** The part of a record that is stored as its state. */
export function stateOf(record: NodeRecord): State {
  const { advertised, plugins, releasedPlugins, boot, isUnreadable, ...state } = record;
  return state;
}

/** Whether a state says what the record does, in whichever format that is stored. */
export const isSameRecord = (state: State, record: NodeRecord): boolean =>
  stateText(state, record.boot) === stateText(stateOf(record), record.boot);

export function recordAnnotations(state: State, boot: string | undefined): Annotations {
  const { claims } = state;
  if (claims.length === 0) return NO_RECORD;
  if (claims.every(isReleased)) return { ...NO_RECORD, [STATE]: stateText({ ...EMPTY_STATE, claims }, undefined) };
  const { advertised, plugins } = listedNames(claims);
  return {
    ...RETIRED,
    [ADVERTISED]: advertised.join(",") || undefined,
    [PLUGINS]: plugins.join(",") || undefined,
    [BOOT]: boot,
    [STATE]: stateText(state, boot),
  };
}
