// What happens to hundreds of nodes at once.
import assert from "node:assert/strict";
import { test } from "node:test";
import PQueue from "p-queue";
import { NODES } from "../../harness/api.ts";
import { DONGLE, GPU } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { becomes } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ audit: false });
const PATIENTLY = { timeoutMs: 120_000, everyMs: 500 };
const names = Array.from({ length: 500 }, (_, index) => `node-${index}`);
const forEach = (some, act) => new PQueue({ concurrency: 8 }).addAll(some.map((name) => () => act(name)));

await forEach(names, (name) =>
  fleet.addNode(name, { labels: { pool: "crowd", hpc: "true" }, resources: { [GPU]: 0 } }),
);

test("when a label that pods need is removed from 500 nodes, each pod is warned once, though some requests fail", async (t) => {
  await forEach(names, (name) => fleet.addPod(name, name, { nodeSelector: { hpc: "true" } }));
  await fleet.addPolicy("crowd", { advertise: [{ name: DONGLE, quantity: 1 }] });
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
