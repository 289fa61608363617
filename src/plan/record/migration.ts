// Turns what earlier releases stored into today's format. No other file knows an old one.
//
// Format 1 is 0.1.0's, and format 2 is 0.2.0's. Neither has a number, and the second only added to the first.
import * as z from "zod";
import { own } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { FORMAT } from "./schema.ts";

/** Format 2 kept the released claims here. */
const RELEASED = "restock.dev/released";
export const RETIRED_ANNOTATIONS: readonly string[] = [RELEASED];

const text = z.string().optional();
const texts = z.array(z.string()).default([]);

const oldGate = z.object({ key: z.string(), phase: z.string(), since: text, lackingSince: text, running: text });

const oldPolicy = z.object({
  name: z.string(),
  boot: text,
  advertised: texts,
  plugins: texts,
  gate: oldGate.optional(),
  values: z.array(z.looseObject({ name: z.string() })).default([]),
  kubeletWrote: texts,
  supply: z.array(z.looseObject({ lostAt: texts })).default([]),
  releaseAfterSeconds: z.number().optional(),
  lostAt: text,
  awaitedBy: text,
  rebooted: z.boolean().optional(),
});

const oldState = z.looseObject({
  format: z.undefined().optional(),
  policies: z.array(oldPolicy),
  awaited: z.object({ names: texts, since: z.string() }).optional(),
});

const oldReleased = z.object({ policies: z.array(oldPolicy.extend({ at: z.string() })) });

type OldPolicy = z.output<typeof oldPolicy>;

function gateOf({ gate, rebooted }: Pick<OldPolicy, "gate" | "rebooted">) {
  if (!gate) return undefined;
  const { phase, running, lackingSince } = gate;
  const isClosed = phase === "closed" || phase === "held";
  if (rebooted) return { key: gate.key, state: isClosed ? "starting" : "due" };
  if (isClosed && running === "closed") return { ...gate, state: "closed-while-running" };
  if (running === "over-budget") return { ...gate, state: running };
  if (phase !== "open") return { ...gate, state: phase === "closed" ? "starting" : phase };
  return { ...gate, state: lackingSince ? "lacking" : (running ?? "open") };
}

function claimOf(old: OldPolicy, all: readonly OldPolicy[]) {
  const { name, lostAt, plugins, awaitedBy, rebooted } = old;
  // Dropped plugins had no gate of their own. The gate with this key waited for them.
  const awaiting = old.gate ? undefined : all.find(({ gate }) => gate && gate.key === awaitedBy)?.gate;
  return {
    policy: name,
    phase: lostAt ? "releasing" : "active",
    since: lostAt,
    bootSeen: old.boot,
    releaseAfterSeconds: old.releaseAfterSeconds,
    resources: awaiting && plugins.map((plugin) => ({ list: "devicePlugins", name: plugin, count: 1 })),
    advertised: old.advertised.map((each) => ({
      ...old.values.find((value) => value.name === each),
      name: each,
      kubeletWrote: old.kubeletWrote.includes(each) || undefined,
    })),
    plugins,
    gate: gateOf({ gate: old.gate ?? awaiting, rebooted }),
    supply: old.supply.map((supply) => ({ ...supply, losses: supply.lostAt })),
  };
}

/** The node's record as JSON of today's format, yet to be checked. It throws if the record is of no old format. */
export function migrated(stateText: string | undefined, { annotations, createdAt }: Node): unknown {
  const none = '{"policies":[]}';
  const { policies, awaited, ...kept } = oldState.parse(JSON.parse(stateText ?? none));
  const released = oldReleased.parse(JSON.parse(own(annotations, RELEASED) ?? none)).policies;
  const from = new Date(createdAt).toISOString();
  return {
    exposed: awaited?.names.map((name) => ({ name, from, seenAt: awaited.since })),
    ...kept,
    format: FORMAT,
    claims: [
      ...policies.map((old) => claimOf(old, policies)),
      ...released.map((old) => ({ ...claimOf(old, []), phase: "released", since: old.at })),
    ],
  };
}
