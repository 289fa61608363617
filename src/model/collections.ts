export type Strings = Readonly<Record<string, string>>;

/** `constructor` is a valid label key, so a plain index would find it on every node. */
export function own<T>(record: Readonly<Record<string, T>>, key: string): T | undefined {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}

/** Orders by code unit, so that a result never depends on the locale. */
export const compareText = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

export const byName = (a: { name: string }, b: { name: string }): number => compareText(a.name, b.name);

export const sortedSet = (items: Iterable<string>): string[] => [...new Set(items)].sort();

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** "a, b and 3 more": keeps a message's size fixed however long the list is. */
export function someOf(items: readonly string[], limit: number, separator = ", "): string {
  const shown = items.slice(0, limit).join(separator);
  return items.length > limit ? `${shown} and ${items.length - limit} more` : shown;
}

export const clip = (text: string, length: number): string =>
  text.length > length ? `${text.slice(0, length - 3)}...` : text;

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** Memoizes a pure function by a key. It starts afresh when full, so it cannot grow with the cluster's history. */
export function memoized<I, O>(keyOf: (input: I) => string, make: (input: I) => O, limit = 10_000): (input: I) => O {
  const known = new Map<string, O>();
  return (input) => {
    const key = keyOf(input);
    let value = known.get(key);
    if (value === undefined) {
      if (known.size >= limit) known.clear();
      value = make(input);
      known.set(key, value);
    }
    return value;
  };
}

/** Makes equal values share one copy. Nodes of a pool and pods of a workload repeat most of what they hold. */
export const interner = <T>(): ((value: T) => T) =>
  memoized<T, T>(
    (value) => JSON.stringify(value),
    (value) => value,
  );

export const sharedText = memoized(String, String);
