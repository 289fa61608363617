export const quantile = (samples, share) =>
  samples.toSorted((a, b) => a - b)[Math.min(samples.length - 1, Math.floor(samples.length * share))];

export function median(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

/** A target is met or missed only if every round says so. */
export function verdictOf(samples, most) {
  if (most === undefined) return "";
  if (samples.every((sample) => sample <= most)) return "met";
  return samples.some((sample) => sample <= most) ? "spread covers it" : "**missed**";
}

/** By what share of the smaller two figures differ. */
export const disagreement = (a, b) => (a === b ? 0 : Math.abs(a - b) / Math.min(Math.abs(a), Math.abs(b)));
