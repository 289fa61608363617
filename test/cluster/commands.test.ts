import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { DAEMON_SETS, NODES, POLICIES } from "../../harness/api.ts";
import {
  DONGLE,
  daemonSetObject,
  GATE,
  GPU,
  isGated,
  policyObject,
  recordsIn,
  requiring,
  valueIn,
  values,
} from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, operatorFor, restock } from "../../harness/operator.ts";
import { freePort, run, start } from "../../harness/processes.ts";
import { becomes } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (...args) => restock(cluster.kubeconfig, args);
const json = async (...args) => JSON.parse((await admin(...args, "-o", "json")).stdout);
const findings = async (...args) =>
  (await json("preflight", ...args)).nodes[0].pods.map(({ name, reason, certainty }) => [name, reason, certainty]);
const planOf = (policy, ...args) =>
  restock(cluster.kubeconfig, ["plan", "-f", "-", ...args], { input: JSON.stringify(policy) });

/** Runs a command on a pseudo-terminal. */
const onTerminal = (args, { input = "", env = {} } = {}) =>
  run(
    "script",
    [
      "-qec",
      [process.execPath, BUNDLE, "--kubeconfig", cluster.kubeconfig, ...args].map((word) => `'${word}'`).join(" "),
      "/dev/null",
    ],
    {
      input,
      env: { ...NO_CONFIG, TERM: "xterm", ...env },
    },
  );

test("preflight names the pods that a changed or removed label would kill, with fixes that work", async () => {
  await fleet.addNode("gpu-7", { labels: { region: "r0", hpc: "true" } });
  await fleet.addPod("regional", "gpu-7", { nodeSelector: { region: "r0" } });
  await fleet.addPod("solver", "gpu-7", {
    affinity: requiring({ matchExpressions: [{ key: "hpc", operator: "In", values: ["true"] }] }),
  });
  await fleet.label("gpu-7", { region: "rx", hpc: null });

  const report = await json("preflight", "gpu-7");
  assert.deepEqual(Object.keys(report), ["event", "unchecked", "nodes"]);
  assert.deepEqual([report.event, report.nodes[0].safe], ["restart", false]);
  assert.deepEqual(Object.keys(report.nodes[0].pods[0]), ["namespace", "name", "reason", "certainty", "message"]);
  assert.deepEqual(await findings("gpu-7"), [
    ["regional", "NodeAffinity", "certain"],
    ["solver", "NodeAffinity", "certain"],
  ]);
  assert.deepEqual(parse((await admin("preflight", "gpu-7", "-o", "yaml")).stdout), report);

  const { code, stdout, stderr } = await admin("preflight", "gpu-7");
  assert.equal(code, 1);
  assert.match(
    stdout,
    /^NODE {4}POD {16}REASON {9}CERTAINTY {3}WHY\ngpu-7 {3}default\/regional {3}NodeAffinity {3}certain {5}it requires region=r0, and the node has region=rx/,
  );
  assert.match(stderr, /0 of 1 node safe for a restart/);
  const cures = stdout.match(/kubectl .*/g);
  assert.deepEqual(cures, ["kubectl label node gpu-7 region=r0 --overwrite", "kubectl label node gpu-7 hpc=true"]);

  assert.ok((await onTerminal(["preflight", "gpu-7"])).stdout.includes("\x1b[31mcertain"));
  assert.ok(!(await onTerminal(["preflight", "gpu-7"], { env: { NO_COLOR: "1" } })).stdout.includes("\x1b[31m"));

  for (const cure of cures) await cluster.mustKubectl(cure.split(" ").slice(1));
  assert.equal((await admin("preflight", "gpu-7")).code, 0);
});

test("preflight needs only to read nodes and pods, and lists one node's pods by field selector", async () => {
  await cluster.grant("limited", [{ apiGroups: [""], resources: ["nodes", "pods"], verbs: ["get", "list"] }]);
  await becomes(async () => (await restock(cluster.kubeconfigFor("limited"), ["preflight", "gpu-7"])).code, 0);
  const lists = cluster.requests().filter(({ user, resource }) => user === "limited" && resource === "pods");
  assert.ok(lists.length > 0 && lists.every(({ uri }) => uri.includes("fieldSelector=spec.nodeName%3Dgpu-7")));
});

test("a pod with no owner that holds a plugin's device is safe for a restart, and may be lost for good in a reboot", async () => {
  await fleet.addNode("devices");
  await fleet.pluginReports("devices", { [GPU]: 1 });
  await fleet.addPod("bare", "devices", { requests: { [GPU]: 1 } });
  assert.deepEqual(await findings("devices"), []);
  assert.deepEqual(await findings("devices", "--event=reboot"), [["bare", "UnexpectedAdmissionError", "possible"]]);
  assert.deepEqual(await findings("devices", "--event=reimage"), [["bare", `OutOf${GPU}`, "possible"]]);
  const { code, stdout } = await admin("preflight", "devices", "--event=reboot");
  assert.match(stdout, /nothing will recreate it/);
  assert.deepEqual([code, (await admin("preflight", "devices", "--event=reboot", "--strict=false")).code], [1, 0]);
});

test("a 0 is possible, certain or harmless, by what is known of its writer", async () => {
  await fleet.addNode("zeroed", { resources: { [DONGLE]: 0 } });
  await fleet.addPod("holder", "zeroed", { requests: { [DONGLE]: 1 } });
  assert.deepEqual(await findings("zeroed"), [["holder", `OutOf${DONGLE}`, "possible"]]);
  await fleet.addPolicy("zeroed", { advertise: [{ name: DONGLE, quantity: 1 }] });
  assert.deepEqual(await findings("zeroed"), [["holder", `OutOf${DONGLE}`, "certain"]]);
  await fleet.editPolicy("zeroed", { advertise: null, devicePlugins: [{ name: DONGLE }] });
  assert.deepEqual(await findings("zeroed"), []);
  await fleet.deletePolicy("zeroed");
});

test("preflight's drain empties a node that has a bare pod, and what is never checked is said only with -o wide", async () => {
  await fleet.addNode("drained", { resources: { [GPU]: 1 } });
  await fleet.addPod("ownerless", "drained", { requests: { [GPU]: 1 } });
  const { stdout, stderr } = await admin("preflight", "drained", "--event=reboot");
  assert.doesNotMatch(stderr, /NUMA/);
  assert.match((await admin("preflight", "drained", "-o", "wide")).stderr, /Not checked: NUMA/);
  await cluster.mustKubectl(/^ +kubectl (drain .*)/m.exec(stdout)[1].split(" "));
  await assert.rejects(fleet.pod("ownerless"), { status: 404 });
});

test("status lists a pod that the kubelet refused, and preflight does not count its request", async () => {
  const KVM = "smarter-devices/kvm";
  await fleet.addNode("kvm", { resources: { [KVM]: 1 } });
  await fleet.addPod("job-a", "kvm", {
    requests: { [KVM]: 1, cpu: 6 },
    status: { phase: "Failed", reason: "UnexpectedAdmissionError" },
  });
  await fleet.addPod("job-b", "kvm", { requests: { [KVM]: 1, cpu: 6 } });
  assert.match(
    (await admin("status", "kvm")).stdout,
    /Refused by the kubelet: default\/job-a \(UnexpectedAdmissionError\)/,
  );
  assert.deepEqual(await findings("kvm"), []);
});

test("status says on one screen why a node takes no pods", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("stuck-peer", { labels: { pool: "stuck" }, resources: { [GPU]: 2 } });
  await api.create(DAEMON_SETS, daemonSetObject("gpu-plugin", { nodeSelector: { pool: "stuck" } }));
  await fleet.addNode("stuck", { taints: [{ key: GATE, effect: "NoSchedule" }] });
  await fleet.addPod("user", "stuck", { requests: { [DONGLE]: 3 } });
  await fleet.addPolicy("stuck", {
    advertise: [{ name: DONGLE, quantity: 4 }],
    devicePlugins: [{ name: GPU, minimum: 2 }],
    gate: {},
  });
  await fleet.valueBecomes("stuck", GPU, "0/0");
  await fleet.deleteNode("stuck-peer");

  const { code, stdout } = await admin("status", "stuck");
  assert.equal(
    stdout.replace(/\d{4}-\S+ \((\d+s ago|in 1[45]m)\)/g, "TIME"),
    `NODE    STATE     RESOURCE             DECLARED   ACTUAL   IN-USE
stuck   waiting   example.com/dongle   4          4/4      3
stuck   waiting   example.com/gpu      >=2        0/0      0

stuck:
  Missing since TIME: example.com/gpu: 0 of 2 allocatable
  Gate restock.dev/not-ready is closed since TIME; times out TIME, and then opens
  DaemonSets kept off: default/gpu-plugin. They need the toleration {key: restock.dev/not-ready, operator: Exists, effect: NoSchedule}
  Taints that are not restock's: node.kubernetes.io/not-ready:NoSchedule
`,
  );
  assert.equal(code, 1);
  await fleet.pluginReports("stuck", { [GPU]: 2 });
  await becomes(async () => (await admin("status", "-l", "pool=stuck")).code, 0);
});

test("plan groups identical nodes, writes nothing, and equals what the controller then does", async (t) => {
  const names = ["plan-a", "plan-b", "plan-c", "plan-d"];
  const labels = { pool: "planned" };
  await operatorFor(t, cluster);
  await fleet.addNode("plan-a", { labels, resources: { [GPU]: 2 } });
  await fleet.addNode("plan-b", { labels, resources: { [GPU]: 2 } });
  await fleet.addNode("plan-c", { labels, resources: { [DONGLE]: 9 } });
  await fleet.addNode("plan-d", { labels, resources: { [GPU]: 2, [DONGLE]: 9 } });
  await fleet.addPod("heavy", "plan-d", { requests: { [DONGLE]: 6 } });
  await fleet.addPolicy("planned", { advertise: [{ name: "example.com/old", quantity: 1 }] });
  await fleet.statusOf("planned");
  await api.create(DAEMON_SETS, daemonSetObject("planned-plugin", { nodeSelector: labels }));
  const next = policyObject("planned", {
    advertise: [{ name: DONGLE, quantity: 4 }],
    devicePlugins: [{ name: GPU }],
    gate: {},
  });
  const before = await Promise.all(names.map(fleet.node));

  const text = await planOf(next);
  assert.match(
    text.stdout,
    /^plan-a, plan-b \(2 nodes\):\n {2}\+ example.com\/dongle: absent -> 4\/4 .*\n {2}- example.com\/old: 1\/1 -> absent .*\n.*DaemonSet default\/planned-plugin off/,
  );
  assert.equal(text.code, 1);
  const planned = JSON.parse((await planOf(next, "-o", "json")).stdout).nodes;
  assert.deepEqual(await Promise.all(names.map(fleet.node)), before);

  const dump = join(cluster.folder, "dump.yaml");
  writeFileSync(dump, await cluster.mustKubectl(["get", "nodes,pods", "-o", "yaml", "--show-managed-fields"]));
  const offline = JSON.parse(
    (await restock(undefined, ["plan", "-f", "-", "--nodes", dump, "-o", "json"], { input: JSON.stringify(next) }))
      .stdout,
  ).nodes;
  assert.deepEqual(
    offline,
    planned.map((node) => ({ ...node, keptOff: [] })),
  );

  await fleet.editPolicy("planned", next.spec);
  // The absent name is zeroed only once the status has confirmed it.
  await fleet.statusOf("planned");
  await fleet.settle();
  for (const [index, old] of before.entries()) {
    const now = await fleet.node(names[index]);
    const changes = [DONGLE, GPU, "example.com/old"]
      .map((name) => [name, valueIn(old, name), valueIn(now, name)])
      .filter(([, from, to]) => from !== to);
    assert.deepEqual(
      planned[index].changes.map(({ resource, from, to }) => [resource, from, to]),
      changes,
    );
    assert.deepEqual(
      planned[index].taints.map(({ action }) => action),
      isGated(now) ? ["add"] : [],
    );
  }
  assert.equal(
    (
      await restock(cluster.kubeconfig, ["plan", "-f", "-"], {
        input: await cluster.mustKubectl(["get", "nrp", "-o", "yaml"]),
      })
    ).code,
    0,
  );
});

test("probe asks first, and refuses a node that is not Ready or is paused", async () => {
  const options = { labels: { pool: "probed" }, resources: { [GPU]: 2 } };
  await fleet.addNode("probed", options);
  await fleet.addNode("unready", { ...options, ready: "False" });
  await fleet.addNode("resting", { ...options, annotations: { "restock.dev/paused": "true" } });
  await fleet.addPolicy("probed", { devicePlugins: [{ name: GPU }] });
  for (const [args, cause] of [
    [["probed"], /pass --yes/],
    [["probed", "unready", "--yes"], /unready is not Ready/],
    [["resting", "--yes"], /is paused/],
    [["gpu-7", "--yes"], /nothing to probe/],
  ]) {
    const { code, stderr } = await admin("probe", ...args);
    assert.match(stderr, cause);
    assert.equal(code, 2);
  }
  assert.match(
    (await onTerminal(["probe", "probed"], { input: "n\n" })).stdout,
    /Set example.com\/gpu on probed to 0\?.*cancelled/s,
  );
  assert.equal(await fleet.value("probed", GPU), "2/2");
  assert.equal((await onTerminal(["probe", "probed", "--timeout=1"], { input: "y\n" })).code, 1);
  assert.equal(await fleet.value("probed", GPU), "0/0");
});

test("a mistake, an unreachable server or a 403 exits 2 with its cause, no data and no stack trace", async () => {
  await cluster.grant("limited", [{ apiGroups: [""], resources: ["nodes"], verbs: ["get", "list"] }]);
  const closed = cluster.kubeconfigFor("admin", { cluster: { server: `https://127.0.0.1:${await freePort()}` } });
  for (const [kubeconfig, args, cause] of [
    [cluster.kubeconfig, ["preflight", "nowhere"], /there is no node named "nowhere"/],
    [cluster.kubeconfig, ["status", "../pods"], /"..\/pods" is not a valid name/],
    [cluster.kubeconfig, ["preflight", "gpu-7?x=1"], /no node named/],
    [cluster.kubeconfig, ["preflight", "-l", "pool=none"], /no node matches "pool=none"/],
    [cluster.kubeconfig, ["cleanup", "-l", "pool=none", "--yes"], /no node matches "pool=none"/],
    [cluster.kubeconfig, ["preflight", "-l", "a b c"], /cannot list nodes: 400/],
    [cluster.kubeconfig, ["preflight", "--event=flood"], /Allowed choices are restart, reboot, reimage/],
    [cluster.kubeconfig, ["prefligth"], /Did you mean preflight/],
    [cluster.kubeconfig, ["status", "--context=other"], /no context "other".*it has: test/],
    [
      cluster.kubeconfig,
      ["run", "--metrics-bind-address=eighty"],
      /--metrics-bind-address: "eighty" is not an address/,
    ],
    [
      cluster.kubeconfig,
      ["run", `--metrics-bind-address=127.0.0.1:${cluster.port}`],
      /--metrics-bind-address: .*address already in use/,
    ],
    [closed, ["preflight"], /ECONNREFUSED/],
    [cluster.kubeconfigFor("limited"), ["preflight"], /missing permission to list pods/],
    [join(cluster.folder, "absent"), ["status"], /cannot read the kubeconfig/],
    [undefined, ["preflight"], /no cluster is configured/],
    [undefined, ["run"], /no cluster is configured/],
  ]) {
    const { code, stdout, stderr } = await restock(kubeconfig, args);
    assert.match(stderr, cause);
    assert.doesNotMatch(stderr, /^\s+at /m);
    assert.deepEqual([code, stdout], [2, ""], args.join(" "));
  }
});

test("what kubectl prints for people is named as such, with the command that makes the file", async () => {
  for (const [args, what] of [
    ["describe node gpu-7", "the text of kubectl describe"],
    ["get nodes", "a table from kubectl"],
    ["get nodes -o wide --show-labels", "a table from kubectl"],
    ["get nodes --no-headers", "a table from kubectl"],
    ["get nodes,pods -A", "a table from kubectl"],
    ["get nodes -o name", "a list of names from kubectl"],
  ]) {
    const input = await cluster.mustKubectl(args.split(" "));
    const { code, stderr } = await restock(undefined, ["discover", "--nodes", "-"], { input });
    assert.deepEqual(
      [code, stderr],
      [
        2,
        `error: <stdin> holds ${what}, not YAML or JSON objects; make the file with: kubectl get nodes -o yaml --show-managed-fields\n`,
      ],
    );
  }
  const input = await cluster.mustKubectl(["describe", "nrp"]);
  assert.match(
    (await restock(cluster.kubeconfig, ["plan", "-f", "-"], { input })).stderr,
    /holds the text of kubectl describe, .*kubectl get noderesourcepolicies -o yaml/,
  );
});

test("control characters in text from the cluster are escaped", async () => {
  const reason = "OutOf\x1b[2J\u009b31m\u202ex";
  await fleet.addNode("hostile");
  await fleet.addPod("hostile", "hostile", { status: { phase: "Failed", reason } });
  for (const args of [[], ["-o", "json"], ["-o", "yaml"]]) {
    const { stdout } = await admin("status", "hostile", ...args);
    assert.match(stdout, /^[ -~\n]+$/);
    if (args.length > 0) assert.equal(parse(stdout).nodes[0].refusedPods[0].reason, reason);
    else assert.ok(stdout.includes("OutOf\\u001b[2J\\u009b31m\\u202ex"));
  }
});

test("cleanup refuses while a controller holds the lease, fails if its work is undone, and otherwise leaves no trace", async (t) => {
  const leader = await operatorFor(t, cluster, { args: ["--leader-elect"] });
  await fleet.settle();
  assert.match((await admin("cleanup", "--yes")).stderr, /holds the lease in default/);
  const undone = await admin("cleanup", "--yes", "-n", "kube-system");
  assert.match(undone.stderr, /the cleanup was undone/);
  assert.equal(undone.code, 2);
  await fleet.settle();
  await leader.stop();

  assert.match((await admin("cleanup")).stderr, /pass --yes/);
  assert.equal((await admin("cleanup", "--yes", "--keep-values", "-l", "pool=stuck")).code, 0);
  assert.deepEqual([await fleet.value("stuck", DONGLE), recordsIn(await fleet.node("stuck"))], ["4/4", []]);

  await api.delete(POLICIES);
  const [, rediscovered] = (await json("discover", "-l", "pool=stuck")).items;
  assert.deepEqual(rediscovered.spec.advertise, [{ name: DONGLE, quantity: 4 }]);
  assert.equal((await admin("cleanup", "--yes", "--force")).code, 0);
  const nodes = (await api.list(NODES)).filter(({ metadata }) => !["stuck", "resting"].includes(metadata.name));
  assert.doesNotMatch(JSON.stringify(nodes), /restock|ExtendedResourcesReady|KubeletRestartSafe/);
  assert.deepEqual([await fleet.value("plan-a", DONGLE), await fleet.value("plan-a", GPU)], ["absent", "2/2"]);
});

test("a probe that is interrupted puts a hand-patched value back", async () => {
  await fleet.addNode("interrupted");
  await fleet.someoneWrites("interrupted", values({ [GPU]: 3 }));
  await fleet.addPolicy("interrupted", { devicePlugins: [{ name: GPU }] });
  const probe = start(process.execPath, [BUNDLE, "--kubeconfig", cluster.kubeconfig, "probe", "interrupted", "--yes"], {
    env: NO_CONFIG,
  });
  await fleet.valueBecomes("interrupted", GPU, "0/0");
  probe.kill("SIGINT");
  assert.deepEqual([(await once(probe, "exit"))[0], await fleet.value("interrupted", GPU)], [2, "3/3"]);
});
