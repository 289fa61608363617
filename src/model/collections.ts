export type Strings = Readonly<Record<string, string>>;

/** `constructor` is a valid label key, so a plain index would find it on every node. */
export function own<T>(record: Readonly<Record<string, T>>, key: string): T | undefined {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}

/** Orders by code unit, so that a result never depends on the locale. */
export const compareText = (a: string, b: string): number => Number(a > b) - Number(a < b);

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
