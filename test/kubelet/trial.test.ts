import assert from "node:assert/strict";
import { test } from "node:test";
import { lacksRoot } from "../../harness/kubelet/isolation.ts";
import { canTest } from "../../harness/lanes.ts";
import { BUNDLE } from "../../harness/operator.ts";
import { historyOf } from "../../harness/trial/history.ts";
import { runTrial } from "../../harness/trial/jobs.ts";
import { describeResult, describeTotals, hasFailed } from "../../harness/trial/report.ts";
import { sum } from "../../harness/trial/totals.ts";

const SEEDS = [16, 30, 27, 59, 29, 543, 25];

test("the short trial's seeds cover each event and condition", () => {
  const histories = SEEDS.map(historyOf);
  const starts = histories.flatMap((history) => history.starts);
  const choices = (items, key) => new Set(items.map((item) => item[key]));
  assert.deepEqual(choices(starts, "event"), new Set(["restart", "reboot", "reimage"]));
  assert.deepEqual(choices(starts, "restock"), new Set(["up", "late", "down"]));
  assert.deepEqual(choices(starts, "recreated"), new Set([true, false]));
  assert.deepEqual(choices(starts, "mistake"), new Set([undefined, "typo", "deleted"]));
  assert.deepEqual(choices(histories, "guard"), new Set([true, false]));
  assert.deepEqual(choices(histories, "gateNewNodes"), new Set([true, false]));
  assert.deepEqual(choices(histories, "pluginRunsAs"), new Set(["process", "pod"]));
  assert.deepEqual(
    new Set(starts.flatMap(({ edits }) => Object.keys(edits))),
    new Set(["labels", "taint", "policy", "loseDeviceOf"]),
  );
});

// After a reimage a race decides whether a pod is refused or starts without its device. After a reboot, none does.
test("one of the seeds gives recovery pods to remove, whoever wins a race", () => {
  const isSureToRefuse = ({ event, plugin }) => event === "reboot" && plugin === "after-pods";
  assert.ok(SEEDS.map(historyOf).some(({ recovery, starts }) => recovery && isSureToRefuse(starts.at(-1))));
});

const skip = lacksRoot() && !process.env.CI && "the kubelet tests need root";

test("a short trial finds nothing, though pods die and run without their device", { skip }, async (t) => {
  const results = await runTrial({ seeds: SEEDS, program: BUNDLE });
  t.diagnostic(describeTotals(results));
  const failed = results.filter(hasFailed).map((result) => describeResult(result, { program: BUNDLE }));
  assert.ok(failed.length === 0, failed.join("\n"));

  const totals = sum(results.map((result) => result.totals));
  if (canTest(t, "MutatingAdmissionPolicy")) assert.ok(totals["reimages with a new, guarded Node"] > 0);
  for (const name of [
    "died",
    "named certain",
    "ran without a device",
    "removed by recovery",
    "plain GPU pods at a restart",
  ]) {
    assert.ok(totals[name] > 0, `the seeds no longer give any of: ${name}`);
  }
  assert.equal(totals["false alarms: plain GPU pod named for its device at a restart"], 0);
});
