export function median(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/** A target is met or missed only if every round says so. */
export function verdictOf(samples, most) {
  if (most === undefined) return "";
  if (samples.every((sample) => sample <= most)) return "met";
  return samples.some((sample) => sample <= most) ? "inconclusive" : "**missed**";
}
