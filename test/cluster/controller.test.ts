import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { NODES } from "../../harness/api.ts";
import { DONGLE, GPU, policyObject, valueIn, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { start } from "../../harness/processes.ts";
import { eventually, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (args, options = {}) => restock(cluster.kubeconfig, args, options);
const FOUR = { advertise: [{ name: DONGLE, quantity: 4 }] };
const planned = (operator, name) =>
  operator.logs.filter(({ msg, node }) => msg === "reconciled a node" && node === name);

test("two pods of one second that do not both fit are at risk for status as for the condition, and no news for plan", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("tied");
  await fleet.addPolicy("tied");
  await eventually(async () => {
    await Promise.all(["a", "b"].map((name) => fleet.deletePod(name).catch(() => {})));
    const [a, b] = await Promise.all(["a", "b"].map((name) => fleet.addPod(name, "tied", { requests: { cpu: 5 } })));
    return a.metadata.creationTimestamp === b.metadata.creationTimestamp;
  });
  await fleet.conditionBecomes("tied", "KubeletRestartSafe", "False");

  const plan = await admin(["plan", "-f", "-"], { input: JSON.stringify(policyObject("tied")) });
  assert.match(plan.stderr, /0 pods put at risk/);
  assert.equal(plan.code, 0);
  const status = await admin(["status", "tied"]);
  assert.match(status.stdout, /ready,at-risk.*At risk in a kubelet restart .*: default\/a \(OutOfcpu\); default\/b /s);
  assert.equal(status.code, 1);
});

test("status gives one line to a gate that two policies share", async (t) => {
  await operatorFor(t, cluster);
  const shared = { nodeSelector: { matchLabels: { pool: "shared" } } };
  await fleet.addPolicy("shared-met", { ...shared, gate: {} });
  await fleet.addPolicy("shared-unmet", { ...shared, devicePlugins: [{ name: GPU }], gate: { onTimeout: "Hold" } });
  await fleet.addNode("shared");
  await eventually(() => fleet.gated("shared"));
  const lines = (await admin(["status", "shared"])).stdout.match(/Gate .*/g);
  assert.equal(lines.length, 1);
  assert.match(lines[0], /is closed since .* then stays closed/);
});

test("a value is Contested even if its other writer moves Ready's transition time with it", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("restless");
  let seconds = 0;
  const overwrite = () =>
    fleet.someoneWrites("restless", {
      ...values({ [DONGLE]: 1 }),
      conditions: [{ type: "Ready", status: "True", lastTransitionTime: new Date(++seconds * 1000).toISOString() }],
    });
  t.after(
    await api.watch(
      NODES,
      ({ object }) => object.metadata.name === "restless" && valueIn(object, DONGLE) === "4/4" && overwrite(),
    ),
  );
  await fleet.addPolicy("restless", FOUR);
  assert.equal((await fleet.problemOf("restless", "Contested")).resource, DONGLE);
});

test("a Node that was recreated while no replica led is urgent for the next leader", async (t) => {
  const args = ["--leader-elect", "--leader-election-namespace=default", "--log-level=debug"];
  await fleet.addPolicy("failover", { devicePlugins: [{ name: GPU }] });
  await fleet.addNode("bystander", { labels: { pool: "failover" }, resources: { [GPU]: 2 } });
  const leader = await operatorFor(t, cluster, { args });
  await leader.logged(/became the leader/);
  const standby = await operatorFor(t, cluster, { args });
  await standby.logged(/standing by/);

  await fleet.statusOf("failover", ({ confirmedPlugins }) => confirmedPlugins.includes(GPU));
  leader.child.kill("SIGSTOP");
  await fleet.addNode("failover");
  await fleet.valueBecomes("failover", GPU, "0/0");
  await eventually(() => planned(standby, "failover").length > 0 && planned(standby, "bystander").length > 0);
  assert.deepEqual(
    ["failover", "bystander"]
      .map((name) => planned(standby, name)[0])
      .map(({ triggers, urgent }) => [triggers, urgent]),
    [
      [["became-leader"], true],
      [["became-leader"], false],
    ],
  );
});

test("the debug log says why a node was planned and what came of it", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--log-level=debug"] });
  await fleet.addPolicy("debugged", { ...FOUR, waitFor: [{ name: GPU }] });
  await fleet.statusOf("debugged");
  await fleet.addNode("debugged");
  const { level, triggers, writes, policies } = await eventually(() => planned(operator, "debugged")[0]);
  assert.deepEqual([level, triggers, writes], ["debug", ["node-changed"], 1]);
  assert.deepEqual(policies, [
    { name: "debugged", state: "waiting", problems: [`ResourceMissing: ${GPU}: 0 of 1 allocatable`] },
  ]);
});

test("npm run dev runs the controller from source, and all of it ends with Ctrl-C", async () => {
  const dev = start(process.execPath, ["scripts/with-deps.js", "scripts/dev.ts"]);
  let output = "";
  for (const stream of [dev.stdout, dev.stderr]) stream.on("data", (chunk) => (output += chunk));
  await succeeds(() => assert.match(output, /"node":"gpu-1".*"reconciled a node"/), { timeoutMs: 90_000 });
  assert.match(output, /export KUBECONFIG=/);
  dev.kill("SIGINT");
  // The pipes close only when every process that holds them has ended.
  await once(dev, "close");
});
