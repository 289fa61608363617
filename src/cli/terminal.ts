// All that the commands print goes through here: data on stdout, all else on stderr, and never a raw control character.
import { createInterface } from "node:readline/promises";
import { styleText } from "node:util";
import yaml from "js-yaml";

export const EXIT = { nothing: 0, found: 1, error: 2 } as const;
export type ExitCode = (typeof EXIT)[keyof typeof EXIT];

/** Control characters, line separators and the marks that reorder text. */
const UNSAFE = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;

const escaped = (char: string): string => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;

export const safe = (text: string): string => text.replace(UNSAFE, escaped);

export type Colour = "red" | "green" | "yellow" | "bold";
export type Cell = string | { readonly text: string; readonly colour: Colour };

const textOf = (cell: Cell): string => safe(typeof cell === "string" ? cell : cell.text);

function render(cell: Cell): string {
  const coloured =
    typeof cell !== "string" && process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== "dumb";
  return coloured ? styleText(cell.colour, textOf(cell), { validateStream: false }) : textOf(cell);
}

export const paint = (colour: Colour, text: string): Cell => ({ colour, text });

/** One line of data. */
export function print(...cells: Cell[]): void {
  clearProgress();
  process.stdout.write(`${cells.map(render).join("")}\n`);
}

/** One line that is not data. */
export function note(text: string): void {
  clearProgress();
  process.stderr.write(`${safe(text)}\n`);
}

export function printTable(header: readonly string[], rows: readonly (readonly Cell[])[]): void {
  const all = [header, ...rows];
  const widths = header.map((_, column) =>
    all.reduce((width, row) => Math.max(width, textOf(row[column] ?? "").length), 0),
  );
  for (const row of all) {
    const last = row.findLastIndex((cell) => cell !== "");
    print(
      ...row.flatMap((cell, column) =>
        column < last ? [cell, " ".repeat((widths[column] ?? 0) - textOf(cell).length + 3)] : [cell],
      ),
    );
  }
}

export type Output = "json" | "yaml" | "wide" | undefined;

/** Prints the data if `-o json` or `-o yaml` was given, and says whether it did. Below `flowLevel`, YAML is inline. */
export function printStructured(output: Output, data: object, flowLevel = -1): boolean {
  if (output !== "json" && output !== "yaml") return false;
  const json = JSON.stringify(data, null, 2);
  // Every string is quoted, so that the escapes below are escapes and a YAML 1.1 reader takes "no" for a string.
  const text =
    output === "json"
      ? json
      : yaml.dump(JSON.parse(json), { forceQuotes: true, quotingType: '"', lineWidth: -1, flowLevel }).trimEnd();
  for (const line of text.split("\n")) print(line);
  return true;
}

/** In a log each line stays, so a command that is merely on a busy machine writes none. */
const PROGRESS_AFTER_MS = process.stderr.isTTY ? 1000 : 5000;
let progressAt = PROGRESS_AFTER_MS;
let progressShown = false;

function clearProgress(): void {
  if (progressShown) process.stderr.write("\r\x1b[K");
  progressShown = false;
}

/** Shown only once the command has taken a while: in place on a terminal, and otherwise as a line every few seconds. */
export function progress(describe: () => string, isNewStep = false): void {
  if (performance.now() < (isNewStep ? PROGRESS_AFTER_MS : progressAt)) return;
  const { isTTY, columns } = process.stderr;
  progressAt = performance.now() + (isTTY ? 200 : 5000);
  clearProgress();
  // A line that wraps could not be cleared.
  const text = safe(describe()).slice(0, isTTY ? (columns || 80) - 4 : undefined);
  process.stderr.write(`${text}...${isTTY ? "" : "\n"}`);
  progressShown = isTTY;
}

/** Throws unless the user agrees, here or with `--yes`. */
export async function confirm(question: string, yes: boolean | undefined): Promise<void> {
  if (yes) return;
  if (!process.stdin.isTTY)
    throw new Error("this changes the cluster, and there is no terminal to ask on; pass --yes to go ahead");
  clearProgress();
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<string>((resolve) => prompt.once("close", () => resolve("")));
  const answer = await Promise.race([prompt.question(`${safe(question)} [y/N] `).catch(() => ""), closed]);
  prompt.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("cancelled; nothing was changed");
}

/** From now on Ctrl-C and its like abort this signal, so that the command can undo what it has begun. */
export function interruption(): AbortSignal {
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => stop.abort(new Error("interrupted")));
  return stop.signal;
}

/** As kubectl shows ages: `45s`, `12m`, `3h`, `9d`. */
export function duration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}
