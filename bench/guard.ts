// node scripts/with-deps.js bench/guard.ts [--policies=200] [--samples=100]
// How long a kubelet's registration takes, without the guard and with it.
import assert from "node:assert/strict";
import { cpus, loadavg } from "node:os";
import { CRDS, NODES, POLICIES } from "../harness/api.ts";
import { readCrd, startControlPlane } from "../harness/control-plane.ts";
import { addConfirmedPolicy, asKubeletOf, installChart, newNodesGet, statusGuardBecomes } from "../harness/guard.ts";
import { GUARD_FLAGS } from "../harness/helm.ts";
import { GATE, GPU, isGated, nodeObject, valueIn } from "../harness/objects.ts";
import { eventually } from "../harness/wait.ts";
import { inParallel, range } from "./fleet.ts";
import { readOptions } from "./options.ts";
import { median, quantile } from "./statistics.ts";

const { policies, samples } = readOptions({ policies: 200, samples: 100 });
if (policies * samples === 0) throw new Error("--policies and --samples must be at least 1");

const cluster = await startControlPlane({ crd: false, audit: false, flags: GUARD_FLAGS });
const { api } = cluster;
const GUARDED = { guard: { enabled: true, gateNewNodes: true } };
const labels = Object.fromEntries(range(27).map((index) => [`label-${index}`, "value"]));
let made = 0;

/** Prints one row. `isGuarded` is what each stored Node must show, so that no figure is of a guard that did nothing. */
async function measure(story, isGuarded, { pool = "pool-0", taints = [], goesOn = (done) => done < samples } = {}) {
  const times = [];
  const startedAt = performance.now();
  while (goesOn(times.length)) {
    const name = `node-${made++}`;
    const node = nodeObject(name, { labels: { ...labels, pool }, taints });
    const began = performance.now();
    const stored = await api.create(NODES, node, asKubeletOf(name));
    times.push(performance.now() - began);
    assert.deepEqual([valueIn(stored, GPU) === "0/0", isGated(stored)], [isGuarded, isGuarded], story);
  }
  const figures = [Math.min(...times), median(times), quantile(times, 0.95), Math.max(...times)].map((ms) =>
    ms.toFixed(1),
  );
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  console.log(`| ${story} | ${times.length} in ${seconds} s | ${figures.join(" | ")} | ${loadavg()[0].toFixed(1)} |`);
}

async function measureUntilActive(story, begin) {
  let isActive = false;
  const active = begin()
    .then(() => newNodesGet(api, { zero: true, taint: true }))
    .finally(() => (isActive = true));
  await Promise.all([active, measure(story, false, { goesOn: () => !isActive })]);
}

async function addPolicies(indexes, poolOf) {
  await inParallel(indexes, 8, (index) =>
    addConfirmedPolicy(api, `policy-${index}`, {
      nodeSelector: {
        matchLabels: { pool: poolOf(index) },
        matchExpressions: [{ key: "label-1", operator: "Exists" }],
      },
      devicePlugins: [{ name: GPU }],
      gate: {},
    }),
  );
  await newNodesGet(api, { zero: true, taint: true });
}

console.log(`${cpus().length} cores, ${cpus()[0].model}\n`);
console.log("| Case | Registrations | Fastest, ms | Median | p95 | Slowest | Load |\n|---|---|---|---|---|---|---|");
await measure("No guard", false);

await installChart(cluster, GUARDED);
await statusGuardBecomes(api, true);
await measure("No CRD", false);

await measureUntilActive("From `helm install` of the CRD until the guard acts", async () => {
  await installChart(cluster, { ...GUARDED, "crds.enabled": true });
  await eventually(() => api.get(POLICIES));
});
await measure("No policy", false);

await addPolicies([0], () => "pool-0");
await measure("One policy", true);
await measure("One policy, and the taint is there", true, { taints: [{ key: GATE, effect: "NoSchedule" }] });

await addPolicies(range(policies, 1), (index) => `pool-${index}`);
await measure(`${policies} policies, of which none selects the node`, false, { pool: "other" });
await measure(`${policies} policies, of which one does`, true);

await api.delete(POLICIES);
await addPolicies(range(policies), () => "pool-0");
await measure(`${policies} policies that all do, and share a name and a key`, true);

await api.delete(POLICIES);
await cluster.restartServer();
await measureUntilActive("From a start of the API server until the guard acts", async () => {});

await api.delete(`${CRDS}/${readCrd().metadata.name}`);
await eventually(async () => (await api.list(CRDS)).length === 0);
await measure("The CRD is deleted", false);
await cluster.stop();
