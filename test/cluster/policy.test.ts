import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { NODES, POLICIES, SLICES } from "../../harness/api.ts";
import { CONTROLLER_RULES } from "../../harness/control-plane.ts";
import { canTest } from "../../harness/lanes.ts";
import { container, DONGLE, GATE, GPU, sliceObject, valueIn, values } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const dongles = (quantity) => ({ advertise: [{ name: DONGLE, quantity }] });
const inPool = (pool) => ({ nodeSelector: { matchLabels: { pool } } });

test("values and minimums follow the node's labels and capacity", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("follows", { labels: { pool: "follows", size: "1.5Gi", gpus: "2" }, resources: { [GPU]: 2 } });
  await fleet.addPolicy("follows", {
    advertise: [
      { name: "example.com/scratch", fromLabel: "size" },
      { name: "example.com/slots", expression: "node.capacity['cpu'] / 2" },
    ],
    devicePlugins: [{ name: GPU, minimumFromLabel: "gpus" }],
  });
  await fleet.valueBecomes("follows", "example.com/scratch", "1610612736/1610612736");
  assert.equal(await fleet.value("follows", "example.com/slots"), "4/4");
  assert.equal((await fleet.condition("follows")).status, "True");

  await fleet.label("follows", { size: "0", gpus: "4" });
  await fleet.kubeletWrites("follows", values({ cpu: "13500m" }));
  await fleet.valueBecomes("follows", "example.com/slots", "6/6");
  assert.equal(await fleet.value("follows", "example.com/scratch"), "absent");
  assert.equal((await fleet.condition("follows")).message, `${GPU}: 2 of 4 allocatable`);
});

test("a value that cannot be worked out changes nothing, and the status names the node and the cause", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("sourced", { labels: { pool: "sourced", count: "3" } });
  const fromLabel = { advertise: [{ name: DONGLE, fromLabel: "count" }] };
  const computed = (expression) => ({ advertise: [{ name: DONGLE, expression }] });
  await fleet.addPolicy("sourced", fromLabel);
  await fleet.valueBecomes("sourced", DONGLE, "3/3");
  for (const [label, spec, reason, message] of [
    [null, fromLabel, "MissingLabel", /has no label count/],
    ["0.5", fromLabel, "InvalidValue", /"0.5" is 0.5; an extended resource must be a whole number/],
    ["9Pi", fromLabel, "InvalidValue", /too large/],
    ["many", fromLabel, "InvalidValue", /"many" is not a number/],
    ["", computed("int(node.labels['count'])"), "InvalidValue", /"" is not an integer/],
    ["3", computed("1 - int(node.labels['count'])"), "InvalidValue", /"-2" is negative/],
    ["3", computed("node.labels['count']"), "InvalidValue", /is a string, not a number/],
    ["3", computed("1 +"), "InvalidExpression", /the expression is broken/],
  ]) {
    await fleet.label("sourced", { count: label });
    await fleet.editPolicy("sourced", spec);
    await fleet.statusOf("sourced", ({ problems }) =>
      problems.some((each) => each.node === "sourced" && each.reason === reason && message.test(each.message)),
    );
    assert.equal(await fleet.value("sourced", DONGLE), "3/3");
  }
  assert.equal((await fleet.statusOf("sourced")).stalled.reason, "InvalidExpression");
});

test("overlapping policies give the same result in any order of creation, and the losers report Conflict", async (t) => {
  await operatorFor(t, cluster);
  const specs = {
    a: {
      advertise: [
        { name: DONGLE, quantity: 1 },
        { name: "example.com/tied", quantity: 1 },
      ],
    },
    b: { advertise: [{ name: "example.com/tied", quantity: 2 }], devicePlugins: [{ name: GPU }] },
    c: {
      priority: 5,
      advertise: [
        { name: DONGLE, quantity: 3 },
        { name: GPU, quantity: 3 },
      ],
    },
  };
  for (const order of ["abc", "acb", "bac", "bca", "cab", "cba"]) {
    await fleet.addNode(order);
    for (const letter of order) {
      await fleet.addPolicy(`${order}-${letter}`, { ...inPool(order), ...specs[letter] });
      await fleet.statusOf(`${order}-${letter}`);
    }
    const node = await fleet.node(order);
    assert.deepEqual(
      [DONGLE, "example.com/tied", GPU].map((name) => valueIn(node, name)),
      ["3/3", "1/1", "absent"],
      order,
    );
    assert.equal(node.metadata.annotations["restock.dev/advertised"], `${DONGLE},example.com/tied`);
    for (const [letter, resource] of [
      ["a", DONGLE],
      ["b", "example.com/tied"],
      ["c", GPU],
    ]) {
      assert.equal((await fleet.problemOf(`${order}-${letter}`, "Conflict")).resource, resource);
    }
  }
  await fleet.deletePolicy("abc-c");
  await fleet.valueBecomes("abc", DONGLE, "1/1");
});

test("a name that Node Feature Discovery owns is neither advertised nor stripped", async (t) => {
  await operatorFor(t, cluster);
  const annotations = { "nfd.node.kubernetes.io/extended-resources": `${DONGLE},${GPU}` };
  await fleet.addNode("nfd", { annotations, resources: { [DONGLE]: 7, [GPU]: 2 } });
  await fleet.addPolicy("nfd", { ...dongles(4), devicePlugins: [{ name: GPU }] });
  assert.match((await fleet.problemOf("nfd", "Conflict")).message, /Node Feature Discovery owns it/);
  await fleet.reboot("nfd");
  await fleet.settle();
  assert.deepEqual([await fleet.value("nfd", DONGLE), await fleet.value("nfd", GPU)], ["7/7", "2/2"]);
});

test("against a controller that overwrites a value, restock backs off, reports Contested, and still strips", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("fought", { resources: { [GPU]: 2 } });
  const undo = ({ object }) =>
    object.metadata.name === "fought" &&
    valueIn(object, DONGLE) === "4/4" &&
    fleet.someoneWrites("fought", values({ [DONGLE]: 1 }));
  const stopFighting = await api.watch(NODES, undo);
  t.after(stopFighting);
  await fleet.addPolicy("fought", { ...dongles(4), devicePlugins: [{ name: GPU }] });
  const { stalled } = await fleet.statusOf("fought", (status) => status.stalled !== undefined);
  assert.deepEqual(
    [stalled.reason, stalled.message],
    [
      "Contested",
      `fought: something else keeps overwriting ${DONGLE}, so restock now writes less often; the node's managedFields name the writer`,
    ],
  );
  await fleet.settle();
  assert.ok(cluster.writesTo("fought").filter(({ body, code }) => code === 200 && body.status?.capacity).length <= 8);

  await fleet.reboot("fought");
  await fleet.valueBecomes("fought", GPU, "0/0");
  stopFighting();
  await fleet.valueBecomes("fought", DONGLE, "4/4");
});

for (const [name, what, undo] of [
  [
    "retainted",
    /the gate's taint/,
    ({ spec }) =>
      spec.taints.some(({ key }) => key === GATE) || fleet.taint("retainted", { key: GATE, effect: "NoSchedule" }),
  ],
  [
    "scrubbed",
    /annotations or conditions/,
    ({ metadata }) =>
      metadata.annotations?.["restock.dev/boot"] && fleet.annotate("scrubbed", { "restock.dev/boot": null }),
  ],
]) {
  test(`there is no tight loop either over a node that is ${name} after each write`, async (t) => {
    await operatorFor(t, cluster);
    await fleet.addNode(name);
    t.after(
      await api.watch(
        NODES,
        ({ object }) => object.metadata.name === name && Promise.resolve(undo(object)).catch(() => {}),
      ),
    );
    await fleet.addPolicy(name, { gate: {} });
    assert.match((await fleet.problemOf(name, "Contested")).message, what);
    await fleet.settle();
    assert.ok(cluster.writesTo(name).filter(({ code }) => code === 200).length <= 12);
  });
}

test("a lowered value follows the started pods down, by the kubelet's formula", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("shrinks");
  await fleet.addPolicy("shrinks", dongles(20));
  await fleet.addPod("plain", "shrinks", { requests: { [DONGLE]: 2 } });
  const initContainers = [
    container("sidecar", { [DONGLE]: 1 }, { restartPolicy: "Always" }),
    container("init", { [DONGLE]: 4 }),
  ];
  await fleet.addPod("staged", "shrinks", { requests: { [DONGLE]: 1 }, initContainers });
  await fleet.addPod("unstarted", "shrinks", { requests: { [DONGLE]: 9 }, status: { phase: "Pending" } });
  await fleet.settle();
  await fleet.editPolicy("shrinks", dongles(1));
  await fleet.valueBecomes("shrinks", DONGLE, "7/7");
  assert.match((await fleet.problemOf("shrinks", "Shrinking")).message, /goes down to 1 as pods finish; they hold 7/);

  await fleet.deleteNode("shrinks");
  await fleet.addNode("shrinks");
  await fleet.valueBecomes("shrinks", DONGLE, "7/7");
  await api.patch("/api/v1/namespaces/default/pods/staged/status", { status: { phase: "Succeeded" } });
  await fleet.valueBecomes("shrinks", DONGLE, "2/2");
  await fleet.deletePod("plain");
  await fleet.valueBecomes("shrinks", DONGLE, "1/1");
});

test("with --watch-pods=false it needs no access to pods, and turns off Shrinking and KubeletRestartSafe", async (t) => {
  await cluster.grant(
    "limited",
    CONTROLLER_RULES.filter(({ resources }) => !resources.includes("pods")),
  );
  await fleet.addNode("blind", { resources: { [DONGLE]: 5 } });
  await fleet.addPod("unseen", "blind", { requests: { [DONGLE]: 3 } });
  await fleet.addPolicy("blind", dongles(1));
  await operatorFor(t, cluster, { kubeconfig: cluster.kubeconfigFor("limited"), args: ["--watch-pods=false"] });
  await fleet.valueBecomes("blind", DONGLE, "1/1");
  await fleet.statusOf("blind", ({ readyNodes }) => readyNodes === 1);
  assert.equal(await fleet.condition("blind", "KubeletRestartSafe"), undefined);
  assert.deepEqual(
    cluster.requests().filter(({ user, resource }) => user === "limited" && resource === "pods"),
    [],
  );
});

test("dryRun reports and writes to no node; what the policy owned stays frozen, the boot record too", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("dry", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("dry", { ...dongles(4), devicePlugins: [{ name: GPU }], dryRun: true });
  const { wouldChangeNodes, problems } = await fleet.statusOf("dry", ({ matchedNodes }) => matchedNodes === 1);
  assert.equal(wouldChangeNodes, 1);
  assert.equal(problems[0].message, `would change ${DONGLE}: absent -> 4/4 (the policy dry declares it)`);
  assert.deepEqual(cluster.writesTo("dry"), []);

  await fleet.editPolicy("dry", { dryRun: false });
  await fleet.statusOf("dry", (status) => status.wouldChangeNodes === 0);
  const writes = cluster.writesTo("dry").length;
  await fleet.editPolicy("dry", { dryRun: true, ...inPool("elsewhere") });
  await fleet.statusOf("dry", (status) => status.matchedNodes === 0 && status.wouldChangeNodes === 1);
  await fleet.reboot("dry");
  await fleet.settle();
  assert.equal(cluster.writesTo("dry").length, writes);

  await fleet.editPolicy("dry", { dryRun: false, ...inPool("dry") });
  await fleet.valueBecomes("dry", GPU, "0/0");
});

test("a paused node gets no write until it is resumed", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("paused", { annotations: { "restock.dev/paused": "true" } });
  await fleet.addPolicy("paused", { ...dongles(4), devicePlugins: [{ name: GPU }], gate: {} });
  assert.equal((await fleet.problemOf("paused", "Paused")).node, "paused");
  assert.deepEqual(cluster.writesTo("paused"), []);
  await fleet.annotate("paused", { "restock.dev/paused": null });
  await fleet.valueBecomes("paused", DONGLE, "4/4");
});

test("a pattern strips only what the kubelet wrote", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("patterned", { resources: { "akri.sh/cam": 1, "akri.sh/awaited": 1 } });
  await fleet.someoneWrites("patterned", values({ "akri.sh/by-hand": 3 }));
  await fleet.addPolicy("patterned", {
    devicePlugins: [{ name: "akri.sh/*" }],
    advertise: [{ name: "akri.sh/ours", quantity: 2 }],
    waitFor: [{ name: "akri.sh/awaited" }],
  });
  await fleet.statusOf("patterned");
  await fleet.reboot("patterned");
  await fleet.valueBecomes("patterned", "akri.sh/cam", "0/0");
  const node = await fleet.node("patterned");
  assert.deepEqual(
    ["by-hand", "ours", "awaited"].map((name) => valueIn(node, `akri.sh/${name}`)),
    ["3/3", "2/2", "1/1"],
  );
  assert.equal(node.metadata.annotations["restock.dev/plugins"], "akri.sh/cam");
});

test("only a name that has long been 0/0, and that no pod requests, is pruned", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addNode("pruned", { resources: { "akri.sh/cam-1": 0, "akri.sh/cam-2": 1, "akri.sh/cam-3": 0 } });
  await fleet.addPod("camera", "pruned", { requests: { "akri.sh/cam-3": 1 }, status: { phase: "Pending" } });
  await fleet.addPolicy("pruned", { devicePlugins: [{ name: "akri.sh/*", minimum: 0, pruneAfterSeconds: 600 }] });
  await fleet.statusOf("pruned");
  assert.equal(await fleet.value("pruned", "akri.sh/cam-1"), "0/0");
  await operator.stop();

  await operatorFor(t, cluster, { clockShiftSeconds: 597 });
  await fleet.valueBecomes("pruned", "akri.sh/cam-1", "absent");
  assert.deepEqual(
    [await fleet.value("pruned", "akri.sh/cam-2"), await fleet.value("pruned", "akri.sh/cam-3")],
    ["1/1", "0/0"],
  );
  await fleet.deletePod("camera");
  await fleet.valueBecomes("pruned", "akri.sh/cam-3", "absent");
});

test("forged annotations remove no native resource and lift no foreign taint", async (t) => {
  await operatorFor(t, cluster);
  const taints = [
    { key: "dedicated", value: "restock", effect: "NoSchedule" },
    { key: "startup-taint.cluster-autoscaler.kubernetes.io/other", effect: "NoSchedule" },
    { key: GATE, value: "restock", effect: "NoExecute" },
  ];
  const natives = ["cpu", "memory", "pods", "hugepages-2Mi", "kubernetes.io/batteries"];
  const policies = taints.map(({ key }, index) => ({
    name: `gone-${index}`,
    advertised: natives,
    plugins: natives,
    gate: { key, phase: "open" },
    releaseAfterSeconds: 0,
  }));
  const annotations = {
    "restock.dev/advertised": natives.join(),
    "restock.dev/plugins": natives.join(),
    "restock.dev/boot": "a/b/c",
    "restock.dev/state": JSON.stringify({ policies }),
  };
  const forged = await fleet.addNode("forged", {
    annotations,
    taints,
    resources: { "hugepages-2Mi": "4Mi", "kubernetes.io/batteries": 2 },
  });
  await becomes(async () => (await fleet.node("forged")).metadata.annotations, undefined);
  await fleet.settle();
  const { spec, status } = await fleet.node("forged");
  assert.deepEqual([spec, status], [forged.spec, forged.status]);
});

test("a removed label turns KubeletRestartSafe False until it returns, and pod churn causes no write", async (t) => {
  const operator = await operatorFor(t, cluster);
  await fleet.addNode("warned", { labels: { pool: "warned", hpc: "true" } });
  await fleet.addPolicy("warned");
  await fleet.addPod("week-old", "warned", { nodeSelector: { hpc: "true" } });
  await fleet.conditionBecomes("warned", "KubeletRestartSafe", "True");

  await fleet.label("warned", { hpc: null });
  const { message } = await fleet.conditionBecomes("warned", "KubeletRestartSafe", "False");
  assert.equal(message, "A kubelet restart would kill default/week-old (NodeAffinity)");
  await succeeds(async () =>
    assert.match(
      (await fleet.events("week-old", "KubeletRestartUnsafe"))[0].message,
      /kubectl label node warned hpc=true/,
    ),
  );
  await becomes(() => operator.metric('restock_pods_at_risk{reason="NodeAffinity"}'), 1);

  const writes = cluster.writesTo("warned").length;
  for (const phase of ["Pending", "Running", "Succeeded"])
    await fleet.addPod(`churn-${phase.toLowerCase()}`, "warned", {
      requests: { cpu: phase === "Running" ? 1 : 64 },
      status: { phase },
    });
  await fleet.deletePod("churn-running");
  await fleet.settle();
  assert.equal(cluster.writesTo("warned").length, writes);

  await fleet.label("warned", { hpc: "true" });
  await fleet.conditionBecomes("warned", "KubeletRestartSafe", "True");
  await becomes(() => operator.metric('restock_pods_at_risk{reason="NodeAffinity"}'), 0);
  assert.equal((await fleet.events("week-old", "KubeletRestartUnsafe")).length, 1);
});

test("every example applies, and makes a node that has its devices ready", async (t) => {
  await api.delete(POLICIES);
  await operatorFor(t, cluster);
  await fleet.addNode("example-gpu", {
    labels: { "kubernetes.io/os": "linux", pool: "gpu", "nvidia.com/gpu.count": "8" },
    resources: { "nvidia.com/gpu": 8 },
  });
  await fleet.addNode("example-net", {
    labels: { "feature.node.kubernetes.io/network-sriov.capable": "true" },
    resources: { "intel.com/sriov_netdevice": 8 },
  });
  await fleet.addNode("example-migrating", { labels: { pool: "migrating" }, resources: { "nvidia.com/gpu": 8 } });
  await fleet.addNode("example-disk", { labels: { "example.com/scratch-size": "800Gi" } });
  await fleet.addNode("example-dra", { labels: { pool: "dra" } });
  const hasDra = canTest(t, "DynamicResourceAllocation");
  if (hasDra) await api.create(SLICES, sliceObject("example-dra", "gpu.example.com", 2));
  await cluster.mustKubectl(["apply", "-f", "examples"]);
  for (const file of readdirSync("examples")) {
    if (file.startsWith("dra-") && !hasDra) continue;
    await fleet.statusOf(
      file.replace(".yaml", ""),
      ({ matchedNodes, readyNodes, problems }) => matchedNodes === 1 && readyNodes === 1 && problems.length === 0,
    );
  }
  assert.equal(await fleet.value("example-gpu", "example.com/solver-workers"), "4/4");
  assert.equal(await fleet.value("example-disk", "example.com/cache"), "53687091200/53687091200");
});

test("a paused node that reboots stays out of the strips' lane until it is resumed", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--log-level=debug"] });
  await fleet.addNode("resting", { resources: { [GPU]: 2 } });
  await fleet.addPolicy("resting", { devicePlugins: [{ name: GPU }] });
  await fleet.statusOf("resting", ({ readyNodes }) => readyNodes === 1);
  const pause = (value) =>
    api.patch(`${NODES}/resting`, { metadata: { annotations: { "restock.dev/paused": value } } });
  await pause("true");
  await fleet.settle();
  const from = operator.logs.length;
  const plans = () => operator.logs.slice(from).filter(({ node, triggers }) => node === "resting" && triggers);

  await fleet.reboot("resting");
  await eventually(() => plans().length > 0);
  assert.ok(plans().every(({ urgent }) => urgent === false));
  await pause(null);
  await eventually(() => plans().some(({ urgent }) => urgent));
});
