// Tells a leak from a heap that is warming up. Resident memory cannot, since it holds garbage, spare room and compiled code.

/** Flags for Node, under which `liveBytes` has no garbage in it. */
export const COLLECTING = ["--expose-gc", "--import", new URL("../live-heap.js", import.meta.url).href];

/** The program's own data. Machine code has spaces of its own. */
export async function liveBytes(operator) {
  const spaces = /^nodejs_heap_space_size_used_bytes\{space="(?:old|new|large_object)"\} (\S+)/gm;
  return [...(await operator.scrape()).matchAll(spaces)].reduce((sum, [, bytes]) => sum + Number(bytes), 0);
}

/** A tenth of one slim Node. The caches that have a bound fill more slowly than that. */
export const MOST_BYTES_A_STEP = 300;

/** Warming up adds about 2 MiB, and is over after half this many steps. In a shorter soak it would look like a leak. */
export const LEAST_STEPS = 6000;

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Warming up levels off, and a leak does not. So this is the median slope over the later half of `[step, bytes]`. */
export function growthPerStep(samples) {
  const late = samples.slice(samples.length >> 1);
  return median(late.flatMap(([x0, y0], index) => late.slice(index + 1).map(([x1, y1]) => (y1 - y0) / (x1 - x0))));
}
