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

/** Remembers the answer for the last object alone. A plan asks the same of its node many times, and keeps nothing. */
export function forLast<I extends object, O>(make: (input: I) => O): (input: I) => O {
  let last: { input: I; output: O } | undefined;
  return (input) => {
    if (last?.input !== input) last = { input, output: make(input) };
    return last.output;
  };
}

/** Makes equal values share one copy. Nodes of a pool and pods of a workload repeat most of what they hold. */
export const interner = <T>(): ((value: T) => T) =>
  memoized<T, T>(
    (value) => JSON.stringify(value),
    (value) => value,
  );

export const sharedText = memoized(String, String);
