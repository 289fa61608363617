import { createHash } from "node:crypto";

/** Random choices that the same seed repeats. */
export function seeded(seed) {
  let draws = 0;
  const next = () => createHash("sha256").update(`${seed}/${draws++}`).digest().readUInt32BE() / 2 ** 32;
  const between = (least, most) => least + Math.floor(next() * (most - least + 1));
  return {
    between,
    chance: (probability) => next() < probability,
    pick: (items) => items[between(0, items.length - 1)],
    some: (least, most, make) => Array.from({ length: between(least, most) }, (_, index) => make(index)),
  };
}
