// What restock stores on a node. docs/architecture.md gives the format; later releases must read all of it.
// A node can write its own annotations, so everything read here is checked, and what is not understood is dropped.
import * as z from "zod";
import { byName, own, sortedSet } from "../../model/collections.ts";
import { memoized } from "../../model/memo.ts";
import { isExtendedName, isGateKey } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";

const ADVERTISED = "restock.dev/advertised";
const PLUGINS = "restock.dev/plugins";
export const BOOT = "restock.dev/boot";
const STATE = "restock.dev/state";
const RECORD_KEYS = [ADVERTISED, PLUGINS, BOOT, STATE] as const;

// Each field is declared once, as a codec, so that what is read is also written. Equal states give equal text.
const lenient = <S extends z.ZodType>(schema: S) => schema.optional().catch(undefined);

const time = z.codec(z.iso.datetime(), z.number(), { decode: Date.parse, encode: (at) => new Date(at).toISOString() });

/** A list that is left out while it is empty. `tidy` puts it in its one order. */
const list = <S extends z.ZodType>(item: S, tidy: (items: readonly z.output<S>[]) => z.output<S>[]) =>
  z.codec(lenient(z.array(item)), z.custom<readonly z.output<S>[]>(), {
    decode: (items = []) => tidy(items),
    encode: (items) => (items.length > 0 ? tidy(items) : undefined),
  });

const extendedNames = (texts: readonly string[] = []): string[] => sortedSet(texts.filter(isExtendedName));
const inNameOrder = <T extends { name: string }>(items: readonly T[]): T[] => items.toSorted(byName);
const names = list(z.string(), extendedNames);

const extendedName = z.string().refine(isExtendedName);

const gateSchema = z.object({
  key: z.string().refine(isGateKey),
  /** `held` and `expired` are the two ends of a timeout: still closed, and opened anyway. */
  phase: z.enum(["closed", "held", "expired", "open"]),
  since: lenient(time),
});

const policyRecordSchema = z.object({
  name: z.string(),
  advertised: names,
  plugins: names,
  gate: lenient(gateSchema),
  /** The last boot this policy saw, kept only while it is frozen and the node's record has moved on. */
  boot: lenient(z.string()),
});

/** A stretch of time in which a container could start without a device of this name. */
const exposureSchema = z.object({
  name: extendedName,
  /** The boot, or the making of the Node, was no earlier. */
  from: time,
  /** When restock saw it. From then on the value was no longer stale. */
  seenAt: time,
  /** The value was already 0/0 then, so a pod that had yet to start was refused or had its device. */
  wasZero: lenient(z.literal(true)),
  /** When the plugin was seen to have reported. */
  pluginAt: lenient(time),
});

const stateSchema = z.object({
  policies: list(policyRecordSchema, inNameOrder),
  bootedAt: lenient(time),
  /** Written by the first release only. It is read as `exposed`. */
  awaited: lenient(z.object({ names, since: time, recreated: lenient(z.literal(true)) })),
  zeroSince: list(z.object({ name: extendedName, since: time }), inNameOrder),
  /** The pods that have had their Event, each as `UID/reason`. */
  warned: list(z.string(), sortedSet),
  exposed: list(exposureSchema, inNameOrder),
  /** The names for which this kubelet has been seen to fill in `allocatedResourcesStatus`. */
  healthReported: lenient(z.object({ kubeletVersion: z.string(), names, upgradedAt: lenient(time) })),
  /** The pods that have had their Event for lacking a device, each as `UID/certainty`. */
  warnedWithoutDevice: list(z.string(), sortedSet),
});

export type Exposure = z.output<typeof exposureSchema>;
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

const parseState = memoized(
  String,
  (text: string): State => {
    try {
      return stateSchema.parse(JSON.parse(text));
    } catch {
      return EMPTY;
    }
  },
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
  state.policies.find(({ name }) => name === policy);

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
    [STATE]: JSON.stringify(stateSchema.encode(state)),
  };
}
