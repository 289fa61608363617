// What restock stores on a node. docs/architecture.md gives the format; later releases must read all of it.
// A node can write its own annotations, so everything read here is checked, and what is not understood is dropped.
import * as z from "zod";
import { byName, own, sortedSet } from "../../model/collections.ts";
import { memoized } from "../../model/memo.ts";
import type { Node } from "../../model/node.ts";
import { MAX_COUNT } from "../../model/quantity.ts";
import {
  decodeJson,
  extendedNames,
  gateSchema,
  inNameOrder,
  lenient,
  names,
  storedList,
  storedName,
  time,
} from "./codecs.ts";

const ADVERTISED = "restock.dev/advertised";
const PLUGINS = "restock.dev/plugins";
export const BOOT = "restock.dev/boot";
export const STATE = "restock.dev/state";
/** The guard writes `bootID/time` here as it strips. */
export const STRIPPED = "restock.dev/stripped-at-boot";
const RECORD_KEYS = [ADVERTISED, PLUGINS, BOOT, STATE, STRIPPED] as const;

/** How much of a declared name the running node was last seen to have. */
const supplySchema = z.object({
  name: z.string().max(317),
  count: z.number().min(0),
  /** A loss has been announced, and not all of it is back. */
  short: lenient(z.literal(true)),
  /** Since when it has been 0/0, as after a kubelet's restart. */
  zeroSince: lenient(time),
  /** The last few losses. */
  lostAt: storedList(time, (times) => times.toSorted((a, b) => a - b)),
});

const policyRecordSchema = z.object({
  name: z.string(),
  advertised: names,
  plugins: names,
  gate: lenient(gateSchema),
  /** The last boot this policy saw, kept only while it is frozen and the node's record has moved on. */
  boot: lenient(z.string()),
  /** What is declared for each advertised name. With `lowering`, the node has yet to show it. */
  values: storedList(
    z.object({
      name: storedName,
      count: z.number().min(1).max(MAX_COUNT).refine(Number.isInteger),
      lowering: lenient(z.literal(true)),
    }),
    inNameOrder,
  ),
  /** The advertised names that the kubelet has been seen to write. */
  kubeletWrote: names,
  supply: storedList(supplySchema, inNameOrder),
  releaseAfterSeconds: lenient(z.int32().min(0)),
  /** Set on what the node has lost, and restock goes on serving. It may stand beside the policy's own record. */
  lostAt: lenient(time),
  /** With `lostAt`: the node has lost the policy itself, and not only some of its names. */
  lostPolicy: lenient(z.literal(true)),
  /** With `lostAt`: the key of the gate that waited for `plugins`. */
  awaitedBy: lenient(z.string()),
  /** With `lostAt`: the node has booted since, which its gate has yet to answer. */
  rebooted: lenient(z.literal(true)),
});

/** A stretch of time in which a container could start without a device of this name. */
const exposureSchema = z.object({
  name: storedName,
  /** The boot, or the making of the Node, was no earlier. */
  from: time,
  /** When restock saw it. From then on the value was no longer stale. */
  seenAt: time,
  /** The value was already 0/0 then, as under the guard. */
  wasZero: lenient(z.literal(true)),
  /** When the plugin was seen to have reported. */
  pluginAt: lenient(time),
});

/** A container that may lack a device. */
const suspectSchema = z.object({
  /** `UID/container/resource`. */
  name: z.string(),
  /** The start of a run that began too early, but whose device the kubelet has listed. */
  clearedRun: lenient(time),
  /** Since when restock has seen the kubelet list no device for it. */
  unlistedSince: lenient(time),
});

const stateSchema = z.object({
  policies: storedList(policyRecordSchema, (owners) =>
    owners.toSorted((a, b) => byName(a, b) || (a.lostAt ?? 0) - (b.lostAt ?? 0)),
  ),
  bootedAt: lenient(time),
  /** Written by the first release only. It is read as `exposed`. */
  awaited: lenient(z.object({ names, since: time, recreated: lenient(z.literal(true)) })),
  zeroSince: storedList(z.object({ name: storedName, since: time }), inNameOrder),
  /** When the list of labels in use last changed. */
  labelsListedAt: lenient(time),
  /** The pods that have had their Event, each as `UID/reason`. */
  warned: storedList(z.string(), sortedSet),
  exposed: storedList(exposureSchema, inNameOrder),
  /** The plugins' names that are absent under started pods, which the kubelet starts without a device. */
  absent: storedList(z.object({ name: storedName, from: time }), inNameOrder),
  suspects: storedList(suspectSchema, inNameOrder),
  /** The names for which this kubelet has been seen to fill in `allocatedResourcesStatus`. */
  healthReported: lenient(z.object({ kubeletVersion: z.string(), names, upgradedAt: lenient(time) })),
  /** The pods that have had their Event for lacking a device, each as `UID/certainty`. */
  warnedWithoutDevice: storedList(z.string(), sortedSet),
});

export type Exposure = z.output<typeof exposureSchema>;
export type Suspect = z.output<typeof suspectSchema>;
export type Supply = z.output<typeof supplySchema>;
export type GateRecord = z.output<typeof gateSchema>;
/** One policy's part of the record. */
export type PolicyRecord = z.output<typeof policyRecordSchema>;
export type State = z.output<typeof stateSchema>;

/** The names of all policies together, as the guard reads them. */
export type ListedNames = Pick<PolicyRecord, "advertised" | "plugins">;

export interface NodeRecord extends State, ListedNames {
  readonly boot: string | undefined;
}

const EMPTY = stateSchema.decode({});

const parseState = memoized(String, (text: string) => decodeJson(stateSchema, text, EMPTY), 64);

// The nodes of a pool mostly share one state, and the codec costs more than all of a plan's steps.
const encodeState = memoized(
  (state: State) => JSON.stringify(state),
  (state) => JSON.stringify(stateSchema.encode(state)),
  64,
);

export function readRecord({ annotations }: Pick<Node, "annotations">): NodeRecord {
  const state = own(annotations, STATE);
  return {
    ...(state === undefined ? EMPTY : parseState(state)),
    advertised: extendedNames(own(annotations, ADVERTISED)?.split(",")),
    plugins: extendedNames(own(annotations, PLUGINS)?.split(",")),
    boot: own(annotations, BOOT),
  };
}

export const policyRecordOf = (state: State, policy: string): PolicyRecord | undefined =>
  state.policies.find(({ name, lostAt }) => name === policy && lostAt === undefined);

export const emptyPolicyRecord = (name: string): PolicyRecord => ({
  name,
  advertised: [],
  plugins: [],
  values: [],
  kubeletWrote: [],
  supply: [],
});

export const isClosed = (gate: GateRecord | undefined): boolean => gate?.phase === "closed" || gate?.phase === "held";

export const listedNames = ({ policies }: State): ListedNames => ({
  advertised: sortedSet(policies.flatMap(({ advertised }) => advertised)),
  plugins: sortedSet(policies.flatMap(({ plugins }) => plugins)),
});

export const NO_RECORD = Object.fromEntries(RECORD_KEYS.map((key) => [key, undefined]));

/** The annotations for a state; undefined for those that should be absent. */
export function recordAnnotations(state: State, boot: string | undefined): Record<string, string | undefined> {
  if (state.policies.length === 0) return NO_RECORD;
  const { advertised, plugins } = listedNames(state);
  return {
    [ADVERTISED]: advertised.join(",") || undefined,
    [PLUGINS]: plugins.join(",") || undefined,
    [BOOT]: boot,
    [STATE]: encodeState(state),
  };
}

const NAME_BUDGET = 12_000;

/** As many as a list of names in the record may hold: about 200 of a usual length, and all that cost nothing. */
export function withinBudget<T>(items: readonly T[], costOf: (item: T) => number): T[] {
  let left = NAME_BUDGET;
  return items.filter((item) => {
    const cost = costOf(item);
    // What stands around a name counts too, or very short names would be without number.
    if (cost > 0) left -= cost + 20;
    return cost === 0 || left >= 0;
  });
}
