// What restock stores on a node. docs/architecture.md gives the format; later releases must read all of it.
// A node can write its own annotations, so everything read here is checked, and what is not understood is dropped.
import * as z from "zod";
import { byName, own, sortedSet } from "../../model/collections.ts";
import { memoized } from "../../model/memo.ts";
import { isExtendedName, isGateKey } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";

export const ADVERTISED = "restock.dev/advertised";
export const PLUGINS = "restock.dev/plugins";
export const BOOT = "restock.dev/boot";
export const STATE = "restock.dev/state";
export const RECORD_KEYS = [ADVERTISED, PLUGINS, BOOT, STATE] as const;

const lenient = <S extends z.ZodType>(schema: S) => schema.optional().catch(undefined);
const time = z.iso.datetime().transform(Date.parse);
const names = z
  .array(z.string())
  .catch([])
  .transform((list) => list.filter(isExtendedName));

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

const stateSchema = z.object({
  policies: z.array(policyRecordSchema).catch([]),
  bootedAt: lenient(time),
  /** Names stripped at a new boot whose plugin has yet to report. */
  awaited: lenient(z.object({ names, since: time, recreated: lenient(z.literal(true)) })),
  zeroSince: z.array(z.object({ name: z.string().refine(isExtendedName), since: time })).catch([]),
});

export type GateRecord = z.output<typeof gateSchema>;
/** One policy's part of the record. */
export type PolicyRecord = z.output<typeof policyRecordSchema>;
export type State = z.output<typeof stateSchema>;

export interface NodeRecord extends State {
  readonly advertised: readonly string[];
  readonly plugins: readonly string[];
  readonly boot: string | undefined;
}

const EMPTY: State = { policies: [], zeroSince: [] };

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

const readNames = (text: string | undefined): string[] => sortedSet(text?.split(",").filter(isExtendedName) ?? []);

export function readRecord({ annotations }: Node): NodeRecord {
  const state = own(annotations, STATE);
  return {
    ...(state === undefined ? EMPTY : parseState(state)),
    advertised: readNames(own(annotations, ADVERTISED)),
    plugins: readNames(own(annotations, PLUGINS)),
    boot: own(annotations, BOOT),
  };
}

export const policyRecordOf = (record: NodeRecord, policy: string): PolicyRecord | undefined =>
  record.policies.find(({ name }) => name === policy);

const iso = (at: number | undefined) => (at === undefined ? undefined : new Date(at).toISOString());
const unlessEmpty = <T>(list: readonly T[]) => (list.length > 0 ? list : undefined);

/** The annotations for a state; undefined for those that should be absent. Equal states give equal text. */
export function recordAnnotations(state: State, boot: string | undefined): Record<string, string | undefined> {
  if (state.policies.length === 0) return Object.fromEntries(RECORD_KEYS.map((key) => [key, undefined]));
  const listed = (list: "advertised" | "plugins") =>
    sortedSet(state.policies.flatMap((owner) => owner[list])).join(",") || undefined;
  const { awaited } = state;
  return {
    [ADVERTISED]: listed("advertised"),
    [PLUGINS]: listed("plugins"),
    [BOOT]: boot,
    [STATE]: JSON.stringify({
      policies: state.policies.toSorted(byName).map(({ name, advertised, plugins, gate, boot }) => ({
        name,
        advertised: unlessEmpty(sortedSet(advertised)),
        plugins: unlessEmpty(sortedSet(plugins)),
        gate: gate && { key: gate.key, phase: gate.phase, since: iso(gate.since) },
        boot,
      })),
      bootedAt: iso(state.bootedAt),
      awaited: awaited && { names: sortedSet(awaited.names), since: iso(awaited.since), recreated: awaited.recreated },
      zeroSince: unlessEmpty(state.zeroSince.toSorted(byName).map(({ name, since }) => ({ name, since: iso(since) }))),
    }),
  };
}
