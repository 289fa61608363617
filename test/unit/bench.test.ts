// The benchmark's arithmetic, on which every published verdict rests.
import assert from "node:assert/strict";
import { test } from "node:test";
import { readOptions } from "../../bench/options.ts";
import { row } from "../../bench/report.ts";

const cells = (line) => line.slice(2, -2).split(" | ");

for (const [samples, most, result, verdict] of [
  [[1.05, 0.9, 1.01], 1.05, "1.01 times (0.900 to 1.05)", "met"],
  [[1.06, 0.9, 1.01], 1.05, "1.01 times (0.900 to 1.06)", "inconclusive"],
  [[1.2, 1.04, 1.3], 1.05, "1.20 times (1.04 to 1.30)", "inconclusive"],
  [[10, 9], 3, "9.50 times (9 to 10)", "**missed**"],
  [[0, 0], 0, "0 times", "met"],
  [[Number.NaN], 1, "NaN times", "**missed**"],
  [[2], undefined, "2 times", ""],
]) {
  test(`${samples} against ${most} reads ${verdict || "as a figure alone"}`, () =>
    assert.deepEqual(cells(row("work", { samples, unit: "times", most })).slice(1, 4), [
      result,
      `${most ?? ""}`,
      verdict,
    ]));
}

test("flags take the type of their default, and a bad number is named", () => {
  const defaults = { nodes: 5, guard: false, program: undefined };
  assert.deepEqual(readOptions(defaults, ["--nodes=7", "--guard", "--program=8"]), {
    nodes: 7,
    guard: true,
    program: "8",
  });
  assert.throws(() => readOptions(defaults, ["--nodes=5k"]), /--nodes is "5k"; it must be a whole number/);
});
