// The benchmark's results, as a Markdown table.
import { median, verdictOf } from "./statistics.ts";

const digits = (value) => (Math.abs(value) >= 100 || Number.isInteger(value) ? value.toFixed(0) : value.toPrecision(3));

/** The median, and the least and the most. */
export function spread(samples, unit, scale = 1) {
  const [middle, least, most] = [median(samples), Math.min(...samples), Math.max(...samples)].map((value) =>
    digits(value * scale),
  );
  return `${middle} ${unit}`.trim() + (least === most ? "" : ` (${least} to ${most})`);
}
export const seconds = (samples) => spread(samples, "s", 1 / 1000);

const line = (...cells) => `| ${cells.join(" | ")} |`;

const COLUMNS = ["Work", "Result", "Target, at most", "Verdict", "Measured"];
export const HEAD = `${line(...COLUMNS)}\n${line(...COLUMNS.map(() => "---"))}`;

/** `samples` has one figure for each round, and `most` is the target. */
export const row = (work, { samples, unit, most = undefined, measured = "" }) =>
  line(work, spread(samples, unit), most ?? "", verdictOf(samples, most), measured);
