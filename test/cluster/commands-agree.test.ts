// The conditions, the metrics and the commands say the same of a node.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { LEASES, NODES, PODS, POLICIES } from "../../harness/api.ts";
import { conditionIn, DONGLE, GATE, GPU, IMAGE, ownedBy } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { seeded } from "../../harness/random.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { preflight } from "../../src/cli/commands/preflight/query.ts";
import { status } from "../../src/cli/commands/status/query.ts";
import { verdictOn } from "../../src/cli/commands/wait/query.ts";
import { loadFleet, sourceOf } from "../../src/cli/load.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false });
const admin = (...args) => restock(cluster.kubeconfig, args);
const json = async (...args) => JSON.parse((await admin(...args, "-o", "json")).stdout);
const HOUR_AGO = new Date(Date.now() - 3_600_000).toISOString();
const showing = (state) => ({
  phase: "Running",
  startTime: HOUR_AGO,
  containerStatuses: [{ name: "main", image: IMAGE, state }],
});
const RUNNING = showing({ running: { startedAt: HOUR_AGO } });
const MIRROR = { annotations: { "kubernetes.io/config.mirror": "x" } };
const OWNED = { metadata: ownedBy("ReplicaSet", "web") };
const ONE_GPU = { requests: { [GPU]: 1 } };

/** Does what a kubelet does to its Lease, until the test ends. */
async function renewLease(t, name) {
  const leases = LEASES.replace("default", "kube-node-lease");
  await api.create(leases, { metadata: { name }, spec: { leaseDurationSeconds: 40 } });
  const renew = () =>
    api.patch(`${leases}/${name}`, { spec: { renewTime: new Date().toISOString().replace("Z", "000Z") } });
  const timer = setInterval(renew, 200);
  t.after(() => clearInterval(timer));
}

test("with no CRD, status, wait and recover name a pod whose device did not come back, and status a held one", async (t) => {
  await fleet.addNode("kept", { resources: { [GPU]: 1, [DONGLE]: 0 }, bootID: "second" });
  for (const name of ["lucky", "unlucky"]) await fleet.addPod(name, "kept", { ...ONE_GPU, ...OWNED, status: RUNNING });
  const report = (more) => {
    const leftAt = new Date(Date.now() + 5000).toISOString();
    const text = JSON.stringify({ bootID: "second", registered: [GPU, DONGLE], leftAt, ...more });
    return fleet.annotate("kept", { "restock.dev/stand-in": text });
  };
  await report({ lostDevices: [{ namespace: "default", name: "unlucky", resource: GPU }] });
  await fleet.pluginReports("kept", { [DONGLE]: 1 });
  await renewLease(t, "kept");
  for (const args of [["status"], ["wait", "kept", "--timeout=4"], ["recover", "--possible", "--dry-run"]]) {
    const { code, stdout } = await admin(...args);
    assert.deepEqual([code, stdout.replace(/At risk.*/, "").match(/default\/\w+/g)], [1, ["default/unlucky"]], stdout);
  }

  await fleet.addPod("held", "kept", { requests: { [DONGLE]: 1 }, status: showing({ waiting: {} }) });
  await fleet.pluginReports("kept", { [DONGLE]: 0 });
  await report({});
  const { code, stdout, stderr } = await admin("status");
  assert.deepEqual(
    [code, stdout.match(/(?<=Held since.*)default\/\w+/g), /no NodeResourcePolicy CRD/.test(stderr)],
    [1, ["default/held"], true],
  );
});

test("wait does not pass on the last kubelet's Ready, however often the new one renews its Lease", async (t) => {
  await fleet.addNode("slow");
  const reportAt = (lastHeartbeatTime) =>
    fleet.kubeletWrites("slow", { conditions: [{ type: "Ready", lastHeartbeatTime }] });
  await reportAt(HOUR_AGO);
  await api.create("/api/v1/namespaces/default/events", {
    metadata: { name: "slow.started" },
    involvedObject: { kind: "Node", name: "slow" },
    source: { component: "kubelet" },
    reason: "Starting",
    lastTimestamp: new Date().toISOString(),
  });
  await renewLease(t, "slow");
  assert.match((await admin("wait", "slow", "--timeout=4")).stdout, /has yet to report its status/);
  await reportAt(new Date().toISOString());
  assert.equal((await admin("wait", "slow")).code, 0);
});

test("a finished static pod counts, whether or not its node is named", async () => {
  await fleet.addNode("tight");
  await fleet.addPod("done", "tight", { requests: { cpu: 6 }, metadata: MIRROR, status: { phase: "Succeeded" } });
  await fleet.addPod("busy", "tight", { requests: { cpu: 4 } });
  for (const args of [["tight"], ["-l", "pool=tight"]])
    assert.equal((await json("preflight", ...args)).nodes[0].verdict, "possible");
});

const SHUTDOWN = "Pod was terminated in response to imminent node shutdown.";
const DISRUPTED = { type: "DisruptionTarget", status: "True", reason: "TerminationByKubelet", message: SHUTDOWN };

test("a pod that a shutdown ended is named and cleared, even if it exited 0 or only its condition says so", async () => {
  await fleet.addNode("off");
  const statuses = {
    polite: { phase: "Succeeded", reason: "Terminated", message: SHUTDOWN },
    marked: { phase: "Failed", conditions: [DISRUPTED] },
    evicted: { phase: "Failed", conditions: [{ ...DISRUPTED, message: "The node was low on resource: memory." }] },
    finished: { phase: "Succeeded" },
  };
  const states = [];
  for (const [name, status] of Object.entries(statuses)) {
    await fleet.addPod(name, "off", { ...OWNED, status });
    states.push((await json("status", `pod/${name}`)).pod.state);
  }
  assert.deepEqual(states, ["shut-down", "shut-down", "finished", "finished"]);
  const { pods } = await json("recover", "off", "--yes");
  assert.deepEqual(
    pods.map(({ name, result }) => `${name} ${result}`),
    ["marked deleted", "polite deleted"],
  );
});

test("status quotes the runtime for a container that it cannot create", async () => {
  const message = "CDI device injection failed: unresolvable CDI devices example.com/gpu=0";
  await fleet.addPod("cdi", "off", { status: showing({ waiting: { reason: "CreateContainerError", message } }) });
  const { code, stdout } = await admin("status", "pod/cdi");
  assert.deepEqual([code, stdout.includes(`(CreateContainerError: ${message})`)], [1, true]);
});

const SPECS = {
  gated: { devicePlugins: [{ name: GPU, minimum: 2 }], gate: {} },
  dongles: { advertise: [{ name: DONGLE, quantity: 2 }] },
  empty: {},
};

async function addRandomNode(name, { pick, chance }) {
  const labels = Object.fromEntries(
    ["needed", ...Object.keys(SPECS)].filter(() => chance(0.6)).map((key) => [key, "yes"]),
  );
  const taints = labels.gated && chance(0.4) ? [{ key: GATE, effect: "NoSchedule" }] : [];
  await fleet.addNode(name, {
    labels,
    taints,
    resources: { [GPU]: pick([0, 1, 2, 2]) },
    ready: pick(["True", "True", "True", "Unknown"]),
  });
  const kinds = [
    { nodeSelector: { needed: "yes" }, status: RUNNING },
    { requests: { cpu: 5 }, status: RUNNING },
    { requests: { cpu: 6 }, metadata: MIRROR, status: { phase: "Succeeded" } },
    { requests: { [DONGLE]: 1 }, status: RUNNING },
    { ...ONE_GPU, status: RUNNING },
    { ...ONE_GPU, status: showing({ waiting: {} }) },
  ];
  for (let index = pick([0, 1, 2, 3]); index > 0; index--) await fleet.addPod(`${name}-${index}`, name, pick(kinds));
}

test("on a seeded fleet they agree, for one node or all, from the API or from a file", async (t) => {
  await api.delete(`${PODS}?gracePeriodSeconds=0`);
  await api.delete(NODES);
  await cluster.installCrd();
  const random = seeded(process.env.SEED ?? "1");
  for (let index = 0; index < 40; index++) await addRandomNode(`n${index}`, random);
  for (const [name, spec] of Object.entries(SPECS))
    await fleet.addPolicy(name, { ...spec, nodeSelector: { matchLabels: { [name]: "yes" } } });
  const operator = await operatorFor(t, cluster);

  const all = await succeeds(async () => {
    const [{ nodes: found }, table, nodes] = await Promise.all([json("status"), admin("status"), api.list(NODES)]);
    for (const { name, restartSafe, waitingFor, unwritten } of found.filter(({ policies }) => policies.length > 0)) {
      const said = (type) =>
        conditionIn(
          nodes.find(({ metadata }) => metadata.name === name),
          type,
        )?.status ?? "Unknown";
      assert.deepEqual(
        [name, unwritten, restartSafe, waitingFor.length > 0 ? "False" : "True"],
        [name, [], said("KubeletRestartSafe"), said("ExtendedResourcesReady")],
      );
    }
    for (const { metadata, status } of await api.list(POLICIES)) {
      const { matchedNodes, readyNodes, waitingNodes, downNodes } = status;
      assert.match(
        table.stdout,
        new RegExp(`^${metadata.name} +${matchedNodes} +${readyNodes} +${waitingNodes} .* ${downNodes}$`, "m"),
      );
      assert.equal(await operator.metric(`restock_nodes{policy="${metadata.name}",state="waiting"}`), waitingNodes);
    }
    const series = [...(await operator.scrape()).matchAll(/^restock_pods_at_risk\S+ (\d+)/gm)];
    assert.equal(
      series.reduce((sum, [, count]) => sum + Number(count), 0),
      found.flatMap(({ podsAtRisk }) => podsAtRisk).length,
    );
    return found;
  });
  assert.deepEqual(new Set(all.map(({ restartSafe }) => restartSafe)), new Set(["True", "False", "Unknown"]));

  const file = join(cluster.folder, "fleet.json");
  writeFileSync(file, await cluster.mustKubectl(["get", "nodes,pods,nrp", "-o", "json", "--show-managed-fields"]));
  const { nodes: verdicts } = await json("preflight");
  assert.deepEqual((await json("preflight", "--nodes", file)).nodes, verdicts);
  for (const source of [sourceOf({ kubeconfig: cluster.kubeconfig }), file])
    for (const found of all) {
      const { nodes, inputOf } = await loadFleet(source, { names: [found.name], pods: true, readiness: true });
      const input = inputOf(nodes[0]);
      const { verdict, pods } = verdicts.find(({ name }) => name === found.name);
      assert.deepEqual(JSON.parse(JSON.stringify(status(input))), found);
      assert.equal(preflight(input, "restart").verdict, verdict);
      for (const { name } of found.podsAtRisk) assert.ok(pods.some((pod) => pod.name === name));
      // wait also judges what no policy declares.
      if (found.resources.length > 0 && (found.state !== "ready" || found.undeclared.length === 0))
        assert.equal(verdictOn(input).ready, found.state === "ready");
    }
});

test("a status that was built on an outdated copy of the policy is not written", async (t) => {
  const proxy = await proxyFor(t, cluster);
  await operatorFor(t, cluster, { kubeconfig: proxy.kubeconfig });
  await fleet.addPolicy("lagging", { devicePlugins: [{ name: GPU }] });
  await fleet.statusOf("lagging");
  await fleet.settle();
  for (const watch of proxy.watches("noderesourcepolicies")) watch.silence();
  await api.patch(`${POLICIES}/lagging/status`, { status: { confirmedPlugins: [GPU] } });
  const writes = () => proxy.seen.filter(({ path }) => path.includes("policies/lagging/status")).length;
  const before = writes();
  await fleet.addNode("lagging");
  await eventually(() => writes() > before);
  for (const watch of proxy.watches("noderesourcepolicies")) watch.cut();
  await becomes(async () => (await fleet.policy("lagging")).status.matchedNodes, 1);
  assert.deepEqual((await fleet.policy("lagging")).status.confirmedPlugins, [GPU]);
});
