// Each field is declared once, as a codec, so that what is read is also written. Equal states give equal text.
import * as z from "zod";
import { byName, sortedSet } from "../../model/collections.ts";
import { isExtendedName, isGateKey } from "../../model/names.ts";

export const lenient = <S extends z.ZodType>(schema: S) => schema.optional().catch(undefined);

export const time = z.codec(z.iso.datetime(), z.number(), {
  decode: Date.parse,
  encode: (at) => new Date(at).toISOString(),
});

/** A list that is left out while it is empty. `tidy` puts it in its one order. */
export const storedList = <S extends z.ZodType>(item: S, tidy: (items: readonly z.output<S>[]) => z.output<S>[]) =>
  z.codec(lenient(z.array(item)), z.custom<readonly z.output<S>[]>(), {
    decode: (items = []) => tidy(items),
    encode: (items) => (items.length > 0 ? tidy(items) : undefined),
  });

export const extendedNames = (texts: readonly string[] = []): string[] => sortedSet(texts.filter(isExtendedName));
export const inNameOrder = <T extends { name: string }>(items: readonly T[]): T[] => items.toSorted(byName);
export const names = storedList(z.string(), extendedNames);

export const storedName = z.string().refine(isExtendedName);

export const gateSchema = z.object({
  key: z.string().refine(isGateKey),
  /** `held` and `expired` are the two ends of a timeout: still closed, and opened anyway. */
  phase: z.enum(["closed", "held", "expired", "open"]),
  since: lenient(time),
  /** With `whileRunning`: since when the running node has lacked something. */
  lackingSince: lenient(time),
  /** What `whileRunning` has made of it. `reopened` stays, because the taint goes only in a later write. */
  running: lenient(z.enum(["closed", "over-budget", "reopened"])),
});

/** Stored JSON, or `otherwise` if it cannot be read. */
export function decodeJson<T>(schema: z.ZodType<T>, text: string, otherwise: T): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    return otherwise;
  }
}
