import assert from "node:assert/strict";
import { test } from "node:test";
import { lacksRoot } from "../../harness/kubelet/isolation.ts";
import { canTest } from "../../harness/lanes.ts";
import { BUNDLE } from "../../harness/operator.ts";
import { historyOf } from "../../harness/trial/history.ts";
import { runTrial } from "../../harness/trial/jobs.ts";
import { describeResult, describeTotals, hasFailed } from "../../harness/trial/report.ts";
import { sum } from "../../harness/trial/totals.ts";

const SEEDS = [268, 386, 21, 256, 34, 25];
const histories = SEEDS.map(historyOf);
const starts = histories.flatMap((history) => history.starts);

test("the short trial's seeds cover each event and hazard", () => {
  const choices = (items, key) => new Set(items.map((item) => item[key]));
  assert.deepEqual(choices(starts, "event"), new Set(["restart", "reboot", "reimage"]));
  assert.deepEqual(choices(starts, "restock"), new Set(["up", "late", "down"]));
  assert.deepEqual(choices(starts, "mistake"), new Set([undefined, "blink", "dropped"]));
  assert.deepEqual(choices(histories, "pluginRunsAs"), new Set(["process", "pod"]));
  for (const key of ["recreated", "pressure", "deletesCheckpoint"]) assert.ok(choices(starts, key).has(true), key);
  for (const key of ["guard", "gateNewNodes", "dropsStatus"]) assert.ok(choices(histories, key).has(true), key);
  assert.ok(histories.some(({ standIn, starts }) => standIn && starts[0].event === "reboot"));
  assert.deepEqual(
    new Set(starts.flatMap(({ edits }) => Object.keys(edits))),
    new Set(["labels", "taint", "policy", "loseDeviceOf"]),
  );
});

test("in none of them does the plugin or restock race the kubelet", () => {
  for (const { event, plugin, restock } of starts) {
    assert.equal(plugin, "after-pods");
    assert.ok(event !== "reimage" || restock !== "up");
  }
});

const skip = lacksRoot() && !process.env.CI && "the kubelet tests need root";

test("a short trial finds nothing, though pods die and run without their device", { skip }, async (t) => {
  // Chance can pass for a difference between plays with restock and without it, so none is compared here.
  const results = await runTrial({ seeds: SEEDS, program: BUNDLE, jobs: 2, compare: false, hold: true });
  t.diagnostic(describeTotals(results));
  const failed = results.filter(hasFailed).map((result) => describeResult(result, { program: BUNDLE, verbose: true }));
  assert.ok(failed.length === 0, failed.join("\n"));

  const totals = sum(results.map((result) => result.totals));
  if (canTest(t, "MutatingAdmissionPolicy")) assert.ok(totals["reimages with a new, guarded Node"] > 0);
  if (canTest(t, "ResourceHealthStatus"))
    assert.ok(totals["of those, evicted"] > 0 && totals["pods whose listing another writer dropped"] > 0);
  for (const name of [
    "died",
    "named certain",
    "ran without a device",
    "removed by recovery",
    "ended by a boot, with restartPolicy Never",
    "pods that it covered",
    "plain GPU pods at a restart",
  ]) {
    assert.ok(totals[name] > 0, `the seeds no longer give any of: ${name}`);
  }
  assert.equal(totals["false alarms: plain GPU pod named for its device at a restart"], 0);
});
