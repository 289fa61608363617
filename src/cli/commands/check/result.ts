import { plural } from "../../../model/text.ts";
import { type Cell, note, paint, printTable } from "../../terminal.ts";

export interface Result {
  readonly name: string;
  /** False only for `failed`, which alone makes the command exit 1. */
  readonly ok: boolean;
  readonly result: "ok" | "unproved" | "warning" | "failed";
  readonly message: string;
  /** The fix, under its name in the JSON output. */
  readonly cure?: string;
}

export const passed = (name: string, message: string): Result => ({ name, ok: true, result: "ok", message });

/** Nothing was found wrong, but the test that would show it could not be made. */
export const unproved = (name: string, message: string): Result => ({ name, ok: true, result: "unproved", message });

export const warned = (name: string, message: string, fix: string): Result => ({
  name,
  ok: true,
  result: "warning",
  message,
  cure: fix,
});

export const failed = (name: string, message: string, fix: string): Result => ({
  name,
  ok: false,
  result: "failed",
  message,
  cure: fix,
});

export const REINSTALL = "run helm upgrade with this release's chart";

const LABELS: Record<Result["result"], Cell> = {
  ok: paint("green", "ok"),
  unproved: paint("yellow", "not proved"),
  warning: paint("yellow", "warning"),
  failed: paint("red", "failed"),
};

function summaryOf(checks: readonly Result[]): string {
  const count = (wanted: Result["result"]) => checks.filter(({ result }) => result === wanted).length;
  if (count("ok") === checks.length) return "All checks passed.";
  return [
    `${count("failed") > 0 ? plural(count("failed"), "check") : "No check"} failed.`,
    ...(count("warning") > 0 ? [`${count("warning")} gave a warning.`] : []),
    ...(count("unproved") > 0 ? [`${count("unproved")} could not be proved.`] : []),
  ].join(" ");
}

export function printChecks(checks: readonly Result[]): void {
  printTable(
    ["CHECK", "RESULT", "DETAIL"],
    checks.flatMap(({ name, result, message, cure }) => [
      [name, LABELS[result], message],
      ...(cure ? [["", "", `Fix: ${cure}`]] : []),
    ]),
  );
  note(summaryOf(checks));
}
