import assert from "node:assert/strict";
import { test } from "node:test";
import { readCrd } from "../../harness/control-plane.ts";
import { DONGLE, GPU, values } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { run } from "../../harness/processes.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { prometheus } from "../../harness/tools.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const SPEC = { advertise: [{ name: DONGLE, quantity: 4 }], devicePlugins: [{ name: GPU }] };

test("kubectl get shows matched, ready and waiting nodes, and kubectl wait returns once they are written", async (t) => {
  const labels = { pool: "shown" };
  await fleet.addNode("shown-ready", { labels, resources: { [GPU]: 2 } });
  await fleet.addNode("shown-waiting", { labels });
  await fleet.addNode("shown-down", { labels, ready: "Unknown" });
  await fleet.addPolicy("shown", SPEC);
  assert.equal((await fleet.policy("shown")).status.observedGeneration, -1);

  const operator = await operatorFor(t, cluster);
  await cluster.mustKubectl(["wait", "--for=condition=Ready", "nrp/shown", "--timeout=30s"]);
  assert.equal(await fleet.value("shown-waiting", DONGLE), "4/4");
  const table = (await cluster.mustKubectl(["get", "nrp"]))
    .trim()
    .split("\n")
    .map((line) => line.split(/ +/).slice(0, 6));
  assert.deepEqual(table, [
    ["NAME", "MATCHED", "READY", "WAITING", "DOWN", "STATUS"],
    ["shown", "3", "1", "1", "1", "Reconciled"],
  ]);

  await operator.stop();
  const later = await operatorFor(t, cluster, { clockShiftSeconds: 1000 });
  const { ready, problems } = await fleet.statusOf("shown", (status) => status.ready.status === "False");
  assert.equal(ready.reason, "NodesWaiting");
  assert.deepEqual(problems, [
    { node: "shown-waiting", resource: GPU, reason: "ResourceMissing", message: `${GPU}: 0 of 1 allocatable` },
  ]);
  assert.equal(await later.metric('restock_overdue_nodes{policy="shown"}'), 1);
});

test("kubectl explain describes every field", async () => {
  const undescribed = (schema, path) => [
    ...(schema.description || path.endsWith("[]") ? [] : [path]),
    ...Object.entries(schema.properties ?? {}).flatMap(([name, child]) => undescribed(child, `${path}.${name}`)),
    ...(schema.items ? undescribed(schema.items, `${path}[]`) : []),
  ];
  assert.deepEqual(undescribed(readCrd().spec.versions[0].schema.openAPIV3Schema, "nrp"), []);
  await succeeds(async () =>
    assert.match(await cluster.mustKubectl(["explain", "nrp.spec.gate.onTimeout"]), /What happens at the timeout/),
  );
});

test("each restore and strip is one log line, one Event and one count", async (t) => {
  const operator = await operatorFor(t, cluster);
  const { metadata } = await fleet.addNode("told", { resources: { [DONGLE]: 4, [GPU]: 2 } });
  await fleet.addPolicy("told", SPEC);
  await fleet.statusOf("told");
  await fleet.kubeletWrites("told", { ...values({ [DONGLE]: 0 }), nodeInfo: { bootID: "second" } });
  await fleet.valueBecomes("told", GPU, "0/0");
  await fleet.settle();

  const lines = operator.logs
    .filter(({ node }) => node === "told")
    .map(({ action, resource, from, to, cause }) => [action, resource, from, to, cause]);
  assert.deepEqual(lines, [
    ["restore", DONGLE, "0/0", "4/4", "the policy told declares it"],
    ["strip", GPU, "2/2", "0/0", "the node rebooted or was reimaged"],
  ]);
  const events = async (reason) =>
    (await fleet.events("told", reason)).map(({ involvedObject, message }) => [involvedObject.uid, message]);
  await becomes(
    () => events("ResourceRestored"),
    [[metadata.uid, `${DONGLE}: 0/0 -> 4/4 (the policy told declares it)`]],
  );
  await becomes(
    () => events("ResourceStripped"),
    [[metadata.uid, `${GPU}: 2/2 -> 0/0 (the node rebooted or was reimaged)`]],
  );
  assert.equal(await operator.metric(`restock_changes_total{action="restore",resource="${DONGLE}"}`), 1);
  assert.equal(await operator.metric(`restock_changes_total{action="strip",resource="${GPU}"}`), 1);
  assert.equal(await operator.metric("restock_repair_duration_seconds_count"), 1);
});

test("a warning whose request gets no answer does not hold up the next", async (t) => {
  const proxy = await proxyFor(t, cluster);
  const operator = await operatorFor(t, cluster, { kubeconfig: proxy.kubeconfig });
  await fleet.addNode("stalled", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("stalled", SPEC);
  await fleet.statusOf("stalled");
  const faults = ["silence"];
  proxy.decide = ({ body }) => (body.includes("KubeletRestartUnsafe") ? faults.pop() : undefined);
  await fleet.addPod("unanswered", "stalled", { nodeSelector: { hpc: "true" } });
  await eventually(() => faults.length === 0);
  await fleet.addPod("next", "stalled", { nodeSelector: { hpc: "true" } });
  await eventually(async () => (await fleet.events("next", "KubeletRestartUnsafe")).length > 0);
  assert.doesNotMatch(await operator.scrape(), /code="<error>",method="POST"/);
});

test("pods that take a device and give it back cost no plans, and one that is at risk is still warned", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addNode("busy", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("busy", SPEC);
  await fleet.conditionBecomes("busy", "KubeletRestartSafe", "True");
  const before = await operator.metric("restock_plans_total");
  const job = { requests: { [GPU]: 1 }, nodeSelector: { pool: "busy" } };
  for (let index = 0; index < 20; index++) {
    await fleet.addPod(`job-${index}`, "busy", job);
    await fleet.deletePod(`job-${index}`);
  }
  await fleet.addPod("misplaced", "busy", { ...job, nodeSelector: { pool: "other" } });
  await fleet.conditionBecomes("busy", "KubeletRestartSafe", "False");
  const plans = (await operator.metric("restock_plans_total")) - before;
  assert.ok(plans < 15, `${plans} plans for 62 changes of pods`);
});

test("status, Events and series stay small however many nodes there are, and series go with their policy", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addPolicy("many", {
    advertise: [{ name: "many.io/slots", quantity: 1 }],
    devicePlugins: [{ name: "many.io/cam-*" }],
  });
  const series = async () =>
    (await operator.scrape())
      .split("\n")
      .filter((line) => line.startsWith("restock_"))
      .map((line) => line.split(" ")[0]);
  const addNodes = async (from, to) => {
    for (let index = from; index < to; index++)
      await fleet.addNode(`many-${index}`, { labels: { pool: "many" }, resources: { [`many.io/cam-${index}`]: 0 } });
    return fleet.statusOf("many", ({ matchedNodes }) => matchedNodes === to);
  };
  await addNodes(0, 1);
  const withOne = await series();
  assert.equal((await addNodes(1, 100)).problems.length, 20);
  assert.deepEqual(await series(), withOne);
  assert.equal(await operator.metric('restock_nodes{policy="many",state="waiting"}'), 100);
  assert.ok((await operator.metric("restock_events_dropped_total")) > 0);
  assert.ok((await api.list("/api/v1/events")).length < 100);

  const checked = await run(prometheus("promtool"), ["check", "metrics"], { input: await operator.scrape() });
  assert.deepEqual(checked, { code: 0, stdout: "", stderr: "" });

  await fleet.editPolicy("many", { releaseAfterSeconds: 0 });
  await fleet.statusOf("many");
  await fleet.deletePolicy("many");
  await becomes(async () => (await series()).filter((name) => name.includes("many")), []);
});

test("the conventional metrics exist from the start, and SIGTERM ends it cleanly", async (t) => {
  const operator = await operatorFor(t, cluster);
  const text = await operator.scrape();
  for (const name of [
    "workqueue_depth",
    "workqueue_adds_total",
    "workqueue_retries_total",
    "rest_client_requests_total",
    "leader_election_master_status",
    "restock_build_info",
    "restock_gate_duration_seconds_count",
    "restock_pods_at_risk",
  ]) {
    assert.match(text, new RegExp(`^${name}[{ ]`, "m"));
  }
  assert.ok((await operator.metric('restock_watch_last_sync_timestamp_seconds{kind="Node"}')) > 0);
  assert.equal((await operator.get("/other")).status, 404);
  assert.equal(await operator.stop("SIGTERM"), 0);
  await operator.logged(/"stopped"/);
});

test("nodes that leave a policy make it not Ready only if they are more than one and over a tenth; a dropped name always does", async (t) => {
  const operator = await operatorFor(t, cluster);
  const advertise = [DONGLE, "example.com/slot"].map((name) => ({ name, quantity: 1 }));
  const readiness = async (policy, matched) => {
    const { ready } = await fleet.statusOf(policy, ({ matchedNodes }) => matchedNodes === matched);
    return `${ready.status} ${ready.reason}`;
  };
  const [READY, PENDING] = ["True Reconciled", "False ReleasePending"];
  for (const [pool, size, outcomes] of [
    ["large", 20, [READY, READY, PENDING]],
    ["pair", 2, [READY, PENDING]],
  ]) {
    for (let index = 0; index < size; index++) await fleet.addNode(`${pool}-${index}`, { labels: { pool } });
    await fleet.addPolicy(pool, { advertise });
    assert.equal(await readiness(pool, size), READY);
    for (const [index, outcome] of outcomes.entries()) {
      await fleet.label(`${pool}-${index}`, { pool: "another" });
      assert.equal(await readiness(pool, size - index - 1), outcome);
      assert.equal(await operator.metric(`restock_problems{policy="${pool}",reason="ReleasePending"}`), index + 1);
    }
  }

  await fleet.label("pair-0", { pool: "pair" });
  const { ready } = await fleet.statusOf("pair", ({ readyNodes }) => readyNodes === 1);
  assert.deepEqual([ready.status, ready.message], ["True", "1 of 1 node ready, 1 more leaving the policy"]);
  await fleet.editPolicy("pair", { advertise: advertise.slice(0, 1) });
  assert.equal(await readiness("pair", 1), PENDING);
});
