// What happens to hundreds of nodes at once.
import assert from "node:assert/strict";
import { test } from "node:test";
import PQueue from "p-queue";
import { NODES } from "../../harness/api.ts";
import { conditionIn, DONGLE, GPU, policyObject, valueIn, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ audit: false });
const PATIENTLY = { timeoutMs: 120_000, everyMs: 500 };
const names = Array.from({ length: 500 }, (_, index) => `node-${index}`);
const forEach = (some, act) => new PQueue({ concurrency: 8 }).addAll(some.map((name) => () => act(name)));

await forEach(names, (name) =>
  fleet.addNode(name, { labels: { pool: "crowd", hpc: "true" }, resources: { [GPU]: 0 } }),
);

const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
await fleet.addPolicy("crowd", dongles(1));

test("a typo that is undone a tenth of the way through its rollout, and after a failover, reached a tenth of the nodes", async (t) => {
  const first = await operatorFor(t, cluster);
  await fleet.statusOf("crowd", ({ readyNodes }) => readyNodes === 500, PATIENTLY);
  const settled = await eventually(async () => {
    const nodes = await api.list(NODES);
    return nodes.every((node) => conditionIn(node, "KubeletRestartSafe")?.status === "True") && nodes;
  }, PATIENTLY);
  const versions = new Set(settled.map(({ metadata }) => metadata.resourceVersion));
  const having = async (value) => (await api.list(NODES)).filter((node) => valueIn(node, DONGLE) === value);
  const progress = (pattern) =>
    eventually(async () => {
      const { status, reason, message } = conditionIn(await fleet.policy("crowd"), "Ready");
      assert.deepEqual([status, reason], ["False", "Progressing"]);
      return pattern.exec(message) ?? false;
    });

  const typo = { ...dongles(100), rolloutSeconds: 1_000_000 };
  const input = JSON.stringify(policyObject("crowd", typo));
  const preview = await restock(cluster.kubeconfig, ["plan", "-f", "-"], { input });
  assert.match(preview.stdout, /500 nodes.*1\/1 -> 100\/100.*more than double/s);
  assert.match(preview.stderr, /dongle is rolling out: 0 of 500 nodes done, the last at 20/);

  await fleet.editPolicy("crowd", typo);
  t.after(() => fleet.editPolicy("crowd", dongles(1)));
  await progress(/0 of 500 nodes done/);
  await first.stop();
  const { edits } = (await fleet.policy("crowd")).status;
  await operatorFor(t, cluster, { clockShiftSeconds: 100_000 });
  const [said, done] = await progress(/([1-9]\d) of 500 nodes done, the last at \S+/);
  assert.ok(done >= 35 && done <= 65, said);
  assert.deepEqual((await fleet.policy("crowd")).status.edits, edits);
  assert.equal((await having("100/100")).length, Number(done));
  assert.ok((await restock(cluster.kubeconfig, ["status"])).stdout.includes(said));
  assert.ok((await restock(cluster.kubeconfig, ["plan", "-f", "-"], { input })).stderr.includes(said));

  const zeroed = (await having("1/1"))[0].metadata.name;
  assert.match(
    (await restock(cluster.kubeconfig, ["status", zeroed])).stdout,
    /goes from 1 to 100 when the rollout reaches this node/,
  );
  await fleet.someoneWrites(zeroed, values({ [DONGLE]: 0 }));
  await fleet.valueBecomes(zeroed, DONGLE, "1/1");

  await fleet.editPolicy("crowd", dongles(1));
  await fleet.statusOf("crowd", ({ ready }) => ready.status === "True");
  assert.equal((await having("1/1")).length, 500);
  const written = (await api.list(NODES)).filter(({ metadata }) => !versions.has(metadata.resourceVersion));
  assert.equal(written.length, Number(done) + 1);
});

test("a rollout ends by itself, with no other news", async (t) => {
  await operatorFor(t, cluster);
  const few = names.slice(-5);
  for (const name of few) await fleet.label(name, { few: "true" });
  const seats = (quantity) => ({ advertise: [{ name: "example.com/seat", quantity }], rolloutSeconds: 2 });
  await fleet.addPolicy("few", { ...seats(1), nodeSelector: { matchLabels: { few: "true" } } });
  await fleet.statusOf("few", ({ readyNodes }) => readyNodes === 5);
  await fleet.editPolicy("few", seats(2));
  await fleet.statusOf("few", ({ ready }) => ready.status === "True");
  for (const name of few) assert.equal(await fleet.value(name, "example.com/seat"), "2/2");
});

test("when a label that pods need is removed from 500 nodes, each pod is warned once, though some requests fail", async (t) => {
  await forEach(names, (name) => fleet.addPod(name, name, { nodeSelector: { hpc: "true" } }));
  const proxy = await proxyFor(t, cluster);
  await operatorFor(t, cluster, { kubeconfig: proxy.kubeconfig });
  await fleet.statusOf("crowd", ({ readyNodes }) => readyNodes === 500, PATIENTLY);

  const faults = [503, "lost-reply", "reset", 500, 503];
  proxy.decide = ({ body }) => (body.includes("KubeletRestartUnsafe") ? faults.pop() : undefined);
  await forEach(names, (name) => fleet.label(name, { hpc: null }));
  const warned = async () =>
    (await api.list("/api/v1/events?fieldSelector=reason=KubeletRestartUnsafe")).map(
      ({ involvedObject }) => involvedObject.name,
    );
  await becomes(async () => (await warned()).sort(), names.toSorted(), PATIENTLY);
  assert.deepEqual(faults, []);
});

test("with the budget of closed gates full, a label edit plans its own node, and a freed place one more", async (t) => {
  await fleet.addPolicy("budget", {
    nodeSelector: { matchLabels: { pool: "crowd" } },
    devicePlugins: [{ name: GPU }],
  });
  const operator = await operatorFor(t, cluster, { clockShiftSeconds: 1000, args: ["--log-level=debug"] });
  await fleet.editPolicy("budget", { gate: { whileRunning: { afterSeconds: 1, maxNodes: 40 } } });
  const problems = (reason) => operator.metric(`restock_problems{policy="budget",reason="${reason}"}`);
  await becomes(() => problems("GateBudgetExhausted"), 460, PATIENTLY);
  await fleet.settle();
  const from = operator.logs.length;
  const woken = () => operator.logs.slice(from).filter(({ triggers }) => triggers?.includes("gate-budget-changed"));

  for (const name of names.slice(0, 10)) await fleet.label(name, { rack: "moved" });
  await fleet.settle();
  assert.equal(woken().length, 0);

  const closed = (await api.list(NODES)).find(({ spec }) => spec.taints?.some(({ value }) => value === "restock"));
  await fleet.pluginReports(closed.metadata.name, { [GPU]: 1 });
  await becomes(() => problems("GateBudgetExhausted"), 459);
  await fleet.settle();
  assert.equal(woken().length, 1);
});
