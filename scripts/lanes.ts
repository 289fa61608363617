// npm run lanes [-- LANE ...]
import { spawnSync } from "node:child_process";
import { DEFAULT_LANE, LANES } from "../harness/lanes.ts";

// The oldest and the newest run everything. Between them, only the kubelet differs much.
const WHOLE = [LANES[0], DEFAULT_LANE, "next"];

const wanted = process.argv.slice(2);
const unknown = wanted.filter((lane) => !LANES.includes(lane));
if (unknown.length > 0) {
  console.error(`no such lane: ${unknown.join(", ")}. The lanes are ${LANES.join(", ")}.`);
  process.exit(2);
}

const summary = [];
for (const lane of wanted.length > 0 ? wanted : LANES) {
  const suites = WHOLE.includes(lane) ? [] : ["kubelet"];
  const what = suites.join() || "all";
  console.log(`\n=== Kubernetes ${lane}: ${what} tests`);
  const startedAt = performance.now();
  const { status, signal } = spawnSync(process.execPath, ["scripts/with-deps.js", "scripts/test.ts", ...suites], {
    stdio: "inherit",
    // KUBEBUILDER_ASSETS would give every lane the same version.
    env: { ...process.env, RESTOCK_TEST_KUBERNETES: lane, KUBEBUILDER_ASSETS: "" },
  });
  const minutes = ((performance.now() - startedAt) / 60_000).toFixed(1);
  summary.push(`${lane.padEnd(8)}${what.padEnd(9)}${status === 0 ? "passed" : "FAILED"}  ${minutes} min`);
  if (status !== 0) process.exitCode = 1;
  if (signal) break;
}
console.log(["", "LANE    TESTS    RESULT  TIME", ...summary].join("\n"));
