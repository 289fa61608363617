// Each field is declared once, as a codec, so that what is read is also written. Equal states give equal text.
import * as z from "zod";
import { byName, sortedSet } from "../../model/collections.ts";
import { isExtendedName } from "../../model/names.ts";

export const time = z.codec(z.iso.datetime(), z.number(), {
  decode: Date.parse,
  encode: (at) => new Date(at).toISOString(),
});

export const flag = z.literal(true).optional();

/** A list that is left out while it is empty. `tidy` puts it in its one order. */
export const storedList = <S extends z.ZodType>(item: S, tidy: (items: readonly z.output<S>[]) => z.output<S>[]) =>
  z.codec(z.array(item).optional(), z.custom<readonly z.output<S>[]>(), {
    decode: (items = []) => tidy(items),
    encode: (items) => (items.length > 0 ? tidy(items) : undefined),
  });

export const extendedNames = (texts: readonly string[] = []): string[] => sortedSet(texts.filter(isExtendedName));
export const inNameOrder = <T extends { name: string }>(items: readonly T[]): T[] => items.toSorted(byName);
export const names = storedList(z.string(), extendedNames);
export const storedName = z.string().refine(isExtendedName);

const NAME_BUDGET = 12_000;
const ENTRY_OVERHEAD = 20;

/** As many as a list of names in the record may hold: about 200 of a usual length, and all that cost nothing. */
export function withinBudget<T>(items: readonly T[], costOf: (item: T) => number): T[] {
  let left = NAME_BUDGET;
  return items.filter((item) => {
    const cost = costOf(item);
    if (cost > 0) left -= cost + ENTRY_OVERHEAD;
    return cost === 0 || left >= 0;
  });
}
