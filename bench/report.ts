import { disagreement, median, verdictOf } from "./statistics.ts";

const digits = (value) => (Math.abs(value) >= 100 || Number.isInteger(value) ? value.toFixed(0) : value.toPrecision(3));

/** The median, and the least and the most. */
export function spread(samples, unit, scale = 1) {
  const [middle, least, most] = [median(samples), Math.min(...samples), Math.max(...samples)].map((value) =>
    digits(value * scale),
  );
  return `${middle} ${unit}`.trim() + (least === most ? "" : ` (${least} to ${most})`);
}
export const seconds = (samples) => spread(samples, "s", 1 / 1000);
export const milliseconds = (samples) => spread(samples, "ms");
export const mebibytes = (samples) => spread(samples, "MiB");

/** `samples` has one figure for each round, and `most` is the target. */
export const row = (work, measured, samples, unit, most = undefined) => ({ work, measured, samples, unit, most });

const apart = (a, b) => `${digits(a)} and ${digits(b)}: ${(disagreement(a, b) * 100).toFixed(0)}% apart`;

/** A Markdown table. Given the rows of another run, it judges by the rounds of both, and says how far they are apart. */
export function table(rows, otherRun = undefined) {
  const heads = ["Work", "Result", "Target, at most", "Verdict", ...(otherRun ? ["The two runs"] : []), "Measured"];
  const lines = rows.map(({ work, measured, samples, unit, most }) => {
    const theirs = otherRun?.find((each) => each.work === work)?.samples;
    const all = [...samples, ...(theirs ?? [])];
    const compared = otherRun ? [theirs ? apart(median(theirs), median(samples)) : ""] : [];
    return [work, spread(all, unit), most ?? "", verdictOf(all, most), ...compared, measured];
  });
  return [heads, heads.map(() => "---"), ...lines].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** An SVG bar chart of times. */
export function chart({ title, bars }) {
  const entries = Object.entries(bars);
  const [left, height] = [150, 58 + entries.length * 34];
  const x = (ms) => Math.round(left + (ms / Math.max(...Object.values(bars).flat())) * 380);
  const marks = entries.map(([name, samples], index) => {
    const y = 48 + index * 34;
    return [
      `<text x="${left - 10}" y="${y + 16}" text-anchor="end">${name}</text>`,
      `<rect x="${left}" y="${y}" width="${x(median(samples)) - left}" height="22" fill="${name === "restock" ? "#2b6cb0" : "#a0aec0"}"/>`,
      `<path d="M${x(Math.min(...samples))} ${y + 11}H${x(Math.max(...samples))}" stroke="#1a202c" stroke-width="2"/>`,
      `<text x="${x(Math.max(...samples)) + 8}" y="${y + 16}">${digits(median(samples) / 1000)} s</text>`,
    ].join("\n");
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="600" height="${height}" font-family="sans-serif" font-size="14" fill="#1a202c">
<title>${title}</title>
<rect width="600" height="${height}" fill="#fff"/>
<text x="16" y="28" font-weight="bold">${title}: median and range</text>
${marks.join("\n")}
</svg>
`;
}
