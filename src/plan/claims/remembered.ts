import * as z from "zod";
import type { ValidPolicy } from "../../api/policy.ts";
import { own } from "../../model/collections.ts";
import { covers } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { isPlausible } from "../../model/time.ts";
import { decodeJson, gateSchema, inNameOrder, lenient, names, storedList, time } from "../record/codecs.ts";

// What a node remembers of a policy that has let it go, in case that was a mistake. No guard reads it.

export const RELEASED = "restock.dev/released";

const REMEMBERED_MS = 86_400_000;

const rememberedSchema = z.object({
  name: z.string(),
  at: time,
  /** The last boot that the policy saw. */
  boot: lenient(z.string()),
  plugins: names,
  /** Only one that was closed. */
  gate: lenient(gateSchema),
});
const releasedSchema = z.object({ policies: storedList(rememberedSchema, inNameOrder) });

export type Remembered = z.output<typeof rememberedSchema>;

export const forgottenAt = ({ at }: Remembered): number => at + REMEMBERED_MS;

export function readRemembered({ annotations }: Pick<Node, "annotations">, now: number): readonly Remembered[] {
  const text = own(annotations, RELEASED);
  if (text === undefined) return [];
  const { policies } = decodeJson(releasedSchema, text, { policies: [] });
  return policies.filter((each) => isPlausible(each.at, now) && now < forgottenAt(each));
}

export const rememberedAnnotation = (policies: readonly Remembered[]): Record<string, string | undefined> => ({
  [RELEASED]: policies.length > 0 ? JSON.stringify(releasedSchema.encode({ policies })) : undefined,
});

/** Whether a policy takes up what another had, or what it had itself. A policy may come back under a new name. */
export const succeeds = (
  { name, spec }: ValidPolicy,
  earlier: Pick<Remembered, "name" | "plugins" | "gate">,
): boolean =>
  name === earlier.name ||
  (spec.gate !== undefined && spec.gate.taintKey === earlier.gate?.key) ||
  earlier.plugins.some((plugin) => spec.devicePlugins?.some((entry) => covers(entry.name, plugin)));
