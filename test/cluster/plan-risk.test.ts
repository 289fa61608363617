import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { DONGLE, GATE, GPU, policyObject, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, fleet } = await testCluster();
const inPool = (pool) => ({ nodeSelector: { matchLabels: { pool } } });
const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
const GPUS = { devicePlugins: [{ name: GPU }], gate: {} };
const plan = (policies, ...args) =>
  restock(cluster.kubeconfig, ["plan", "-f", "-", ...args], {
    input: JSON.stringify({ kind: "List", items: [policies].flat() }),
  });
const codes = async (policies, ...args) => [
  (await plan(policies, ...args)).code,
  (await plan(policies, ...args, "--fail-on=risk")).code,
];

await fleet.addNode("gpus", { resources: { [GPU]: 8 } });
await fleet.addPolicy("gpus", GPUS);
for (const name of ["slots-1", "slots-2"]) await fleet.addNode(name, { labels: { pool: "slots" } });
await fleet.addPolicy("slots", { ...dongles(4), releaseAfterSeconds: 600 });
await fleet.addPod("solver", "slots-1", { requests: { [DONGLE]: 3 } });

test("a typo in a selector shows the protection that would be lost, with a cluster or from a file", async (t) => {
  await operatorFor(t, cluster);
  for (const name of ["gpus", "slots"]) await fleet.statusOf(name, ({ readyNodes }) => readyNodes > 0);
  const typo = policyObject("gpus", { ...GPUS, ...inPool("gpsu") });
  const { stdout } = await plan(typo);
  assert.equal(
    stdout,
    `gpus:\n  ! Lost protection: ${GPU} would no longer be stripped at a boot\n  ! Lost protection: the gate ${GATE} would no longer close\n`,
  );
  assert.deepEqual(await codes(typo), [1, 1]);
  assert.deepEqual(await codes(policyObject("gpus", { ...GPUS, dryRun: true })), [1, 1]);
  assert.deepEqual(await codes(policyObject("gpus", GPUS)), [0, 0]);

  const dump = join(cluster.folder, "nodes.json");
  writeFileSync(dump, await cluster.mustKubectl(["get", "nodes", "-o", "json", "--show-managed-fields"]));
  assert.equal((await plan(typo, "--nodes", dump)).stdout, stdout);
  assert.equal((await plan(policyObject("gpus", GPUS), "--nodes", dump)).code, 0);
});

test("--fail-on risk passes a harmless change, and stops one that leaves a pod with no place", async () => {
  const slots = (spec) => policyObject("slots", { releaseAfterSeconds: 600, ...spec });
  for (const quantity of [3, 9]) assert.deepEqual(await codes(slots(dongles(quantity))), [1, 0]);
  assert.deepEqual(await codes(slots(dongles(2))), [1, 1]);
  assert.match(
    (await plan(slots(dongles(2)))).stdout,
    /A replacement for default\/solver could not be scheduled: no node has its example.com\/dongle/,
  );

  await fleet.label("slots-2", { keeps: "true" });
  const narrowed = slots({ ...dongles(4), nodeSelector: { matchLabels: { keeps: "true" } } });
  assert.equal(
    (await plan(narrowed)).stdout,
    `slots-1:\n  - ${DONGLE}: 4/4 -> absent (no policy declares it for the node any more), after 600 s\n`,
  );
  assert.deepEqual(await codes(narrowed), [1, 0]);
});

test("--prune shows what deleting the policies that are not in the files would do", async () => {
  const gpus = policyObject("gpus", GPUS);
  assert.deepEqual(await codes(gpus, "--prune"), [1, 1]);
  const { stdout, stderr } = await plan(gpus, "--prune", "-o", "json");
  assert.match(stderr, /the policy slots is not in the files, and would be deleted/);
  assert.deepEqual(
    JSON.parse(stdout).nodes.map(({ name, deferred, stranded }) => [
      name,
      deferred.map(({ afterSeconds }) => afterSeconds),
      stranded.map((pod) => pod.name),
    ]),
    [
      ["gpus", [], []],
      ["slots-1", [600], ["solver"]],
      ["slots-2", [600], []],
    ],
  );
});

test("-l does not make a policy look as if it selected no node", async () => {
  assert.doesNotMatch((await plan(policyObject("gpus", GPUS), "-l", "pool=slots")).stderr, /selects no node/);
  assert.match((await plan(policyObject("nowhere"))).stderr, /selects no node/);
});

test("plan shows a wrong writer of either kind before it happens, and a name that no kubelet reports", async () => {
  await fleet.addNode("wrong", { resources: { [GPU]: 8 } });
  await fleet.kubeletWrites("wrong", { allocatable: { [GPU]: "7" } });
  await fleet.someoneWrites("wrong", values({ [DONGLE]: 2 }));
  for (const [spec, expected, exits] of [
    [
      { advertise: [{ name: GPU, quantity: 8 }] },
      /8\/7 -> 8\/8.*WrongWriter: the kubelet writes example.com\/gpu/s,
      [1, 1],
    ],
    [
      { devicePlugins: [{ name: DONGLE }] },
      /^wrong:\n {2}! WrongWriter: example.com\/dongle was written by someone/,
      [1, 1],
    ],
    [{ devicePlugins: [{ name: "example.com/gpumem" }] }, /^wrong:\n {2}! NeverReported/, [0, 0]],
  ]) {
    assert.match((await plan(policyObject("wrong", spec))).stdout, expected);
    assert.deepEqual(await codes(policyObject("wrong", spec)), exits);
  }
});

test("a mistyped minimum is a risk where whileRunning would close running nodes over it", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.statusOf("gpus", ({ readyNodes }) => readyNodes === 1);
  await operator.stop();
  const asking = (minimum, gate) => policyObject("gpus", { devicePlugins: [{ name: GPU, minimum }], gate });
  const typo = asking(80, { whileRunning: {} });
  assert.match((await plan(typo)).stdout, /! The gate \S+ would close on the running node after 120 s, .*\(10%\)/);
  assert.deepEqual(await codes(typo), [1, 1]);
  for (const harmless of [asking(8, { whileRunning: {} }), asking(80, {})])
    assert.equal((await plan(harmless)).code, 0);
});
