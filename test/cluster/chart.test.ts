import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { isMap, parse, parseDocument } from "yaml";
import { CRDS, DAEMON_SETS, NODES } from "../../harness/api.ts";
import { CONTROLLER_RULES, LEASE_RULES, RECOVERY_RULES, readCrd } from "../../harness/control-plane.ts";
import { setGuard } from "../../harness/guard.ts";
import { CHART, GUARD_FLAGS, mustHelm, render, set, tryHelm } from "../../harness/helm.ts";
import { canTest, needs } from "../../harness/lanes.ts";
import { DONGLE, daemonSetObject, GATE, GPU, valueIn, values } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ flags: GUARD_FLAGS });
const GUARD = needs("MutatingAdmissionPolicy");
const AUTOSCALER_KEY = "startup-taint.cluster-autoscaler.kubernetes.io/restock";
const CRD = `${CRDS}/${readCrd().metadata.name}`;
const podOf = async (overrides) => (await render(overrides)).the("Deployment").spec.template.spec;

test("the chart grants the controller's role and no more, and has the package's version", async () => {
  const { the } = await render();
  assert.deepEqual(the("ClusterRole").rules, CONTROLLER_RULES);
  assert.deepEqual(the("Role").rules, LEASE_RULES);
  assert.doesNotMatch(JSON.stringify((await render({ watchPods: false })).the("ClusterRole")), /pods/);
  const { version } = JSON.parse(readFileSync("package.json", "utf8"));
  const chart = parse(readFileSync(`${CHART}/Chart.yaml`, "utf8"));
  assert.deepEqual([chart.version, chart.appVersion], [version, version]);
});

test("only recovery.enabled grants a write on pods, and only metricsNodeNames names nodes", async () => {
  const { the } = await render({ "recovery.enabled": true, metricsNodeNames: true });
  assert.deepEqual(new Set(the("ClusterRole").rules), new Set([...CONTROLLER_RULES, ...RECOVERY_RULES]));
  assert.ok(the("Deployment").spec.template.spec.containers[0].args.includes("--metrics-node-names"));
  assert.ok(!(await podOf()).containers[0].args.includes("--metrics-node-names"));
  await assert.rejects(render({ "recovery.enabled": true, watchPods: false }), /recovery.enabled needs watchPods/);
});

test("two replicas are spread, budgeted and probed, and tolerate the gates and nothing else", async () => {
  const { the } = await render({ gateTaintKeys: ["restock.dev/other"] });
  const { replicas, template } = the("Deployment").spec;
  assert.equal(replicas, 2);
  assert.equal(template.spec.topologySpreadConstraints[0].topologyKey, "kubernetes.io/hostname");
  assert.equal(the("PodDisruptionBudget").spec.maxUnavailable, 1);
  assert.deepEqual(
    template.spec.tolerations,
    [GATE, AUTOSCALER_KEY, "restock.dev/other"].map((key) => ({ key, operator: "Exists", effect: "NoSchedule" })),
  );
  const [{ livenessProbe, readinessProbe, securityContext }] = template.spec.containers;
  assert.deepEqual(
    [livenessProbe.httpGet.path, readinessProbe.httpGet.path, securityContext.readOnlyRootFilesystem],
    ["/healthz", "/readyz", true],
  );
});

test("restock has a priority class of its own that preempts no pod, unless it is given another", async () => {
  const classesOf = async (overrides) => {
    const { the } = await render(overrides);
    const own = the("PriorityClass");
    return [the("Deployment").spec.template.spec.priorityClassName, own?.metadata.name, own?.preemptionPolicy];
  };
  assert.deepEqual(await classesOf({}), ["restock", "restock", "Never"]);
  assert.deepEqual(await classesOf({ priorityClassName: "ours" }), ["ours", undefined, undefined]);
});

test("restock tolerates the gate of every example by default", async () => {
  const examples = readdirSync("examples").map((file) => readFileSync(`examples/${file}`, "utf8"));
  const keys = examples.join("").match(/(?<=taintKey: )[\w./-]+/g);
  assert.ok(keys.includes(AUTOSCALER_KEY));
  const tolerated = (await podOf()).tolerations.map(({ key }) => key);
  assert.deepEqual(
    keys.filter((key) => !tolerated.includes(key)),
    [],
  );
});

test("every value has one sentence directly above it, and a key with none is a group of values", () => {
  const text = readFileSync(`${CHART}/values.yaml`, "utf8");
  const schema = JSON.parse(readFileSync(`${CHART}/values.schema.json`, "utf8"));
  function visit({ items }, { properties }) {
    const forParentCharts = properties === schema.properties ? ["global", "enabled"] : [];
    assert.deepEqual(
      new Set([...items.map(({ key }) => key.value), ...forParentCharts]),
      new Set(Object.keys(properties)),
    );
    for (const { key, value } of items) {
      const [comment] = /(^ *#.*\n)*(?= *$(?!\n))/m.exec(text.slice(0, key.range[0]));
      if (!comment && isMap(value)) visit(value, properties[key.value]);
      else assert.match(comment, /^ *# [A-Z](?!.*\. [A-Z]).*\.\n$/, key.value);
    }
  }
  visit(parseDocument(text).contents, schema);
});

for (const [memory, heap] of [
  ["256Mi", 144],
  ["1Gi", 720],
  ["1.5Gi", 1104],
  ["500M", 309],
  [536870912, 336],
]) {
  test(`a memory limit of ${memory} gives a heap limit of ${heap} MiB`, async () => {
    assert.deepEqual((await podOf({ "resources.limits.memory": memory })).containers[0].env, [
      { name: "NODE_OPTIONS", value: `--max-old-space-size=${heap}` },
    ]);
  });
}

test("an image is named by tag, by a tag of digits, or by digest", async () => {
  const digest = `sha256:${"a".repeat(64)}`;
  for (const [image, expected] of [
    [{ tag: "v2" }, "r:v2"],
    [{ tag: 20261225 }, "r:20261225"],
    [{ tag: "v2", digest }, `r@${digest}`],
  ]) {
    assert.equal((await podOf({ image: { repository: "r", ...image } })).containers[0].image, expected);
  }
});

for (const [bad, cause] of [
  [{ replicaCont: 3 }, /replicaCont/],
  [{ "guard.enabled": "maybe" }, /guard\/enabled|guard\.enabled/],
  [{ "guard.gateNewNodes": "yes" }, /gateNewNodes/],
  [{ "labelGuard.action": "deny" }, /labelGuard.action/],
  [{ "labelGuard.action": "Deny", watchPods: false }, /cannot know which labels are in use/],
  [{ gateTaintKeys: ["node.kubernetes.io/unschedulable"] }, /gateTaintKeys/],
  [{ tolerations: [{ operator: "Exists" }] }, /would tolerate a cordon/],
  [{ "resources.limits.memory": "64Mi" }, /at least 128Mi/],
  [{ "prometheusRule.runbookUrl": "https://example.com/page#top" }, /runbookUrl/],
  [{ "serviceAccount.create": false }, /serviceAccount.name is needed/],
]) {
  test(`the chart refuses ${JSON.stringify(bad)}`, () =>
    assert.rejects(render(bad), (error) => cause.test(error.message.split("\n").slice(1).join())));
}

test("the guard takes the API version that the cluster serves", async () => {
  const served = (version) => `--api-versions=admissionregistration.k8s.io/${version}/MutatingAdmissionPolicy`;
  const versionOf = async (enabled, ...flags) =>
    (await render({ "guard.enabled": enabled }, ...flags)).the("MutatingAdmissionPolicy")?.apiVersion.split("/")[1];
  assert.equal(await versionOf("auto", "--kube-version=1.35.0"), undefined);
  assert.equal(await versionOf("auto", "--kube-version=1.37.1"), "v1");
  assert.equal(await versionOf("auto", "--kube-version=v1.36.2-gke.100"), "v1");
  assert.equal(await versionOf("auto", "--kube-version=1.37.1", "--api-versions=v1/Node"), undefined);
  assert.equal(await versionOf(false, "--kube-version=1.37.1"), undefined);
  assert.equal(await versionOf(true, "--kube-version=1.34.0"), "v1beta1");
  assert.equal(await versionOf("auto", served("v1beta1")), "v1beta1");
  assert.equal(await versionOf("auto", served("v1beta1"), served("v1")), "v1");
  assert.equal(await versionOf(false, served("v1")), undefined);
  assert.equal(await versionOf(true, "--kube-version=1.36.0"), "v1");
  await assert.rejects(versionOf(true, "--api-versions=v1/Node"), /the cluster has no MutatingAdmissionPolicy API/);
});

test("the label guard warns unless told otherwise, also with the values of a release that had none", async () => {
  const actionsOf = async (overrides) =>
    (await render({ "crds.keep": false, ...overrides })).objects
      .flatMap(({ spec }) => spec?.validationActions ?? [])
      .sort();
  assert.deepEqual(await actionsOf({}), ["Warn"]);
  assert.deepEqual(await actionsOf({ "labelGuard.action": "Deny" }), ["Deny", "Warn"]);
  assert.deepEqual(await actionsOf({ "labelGuard.action": "None" }), []);
  assert.deepEqual(await actionsOf({ watchPods: false }), []);
  // With --reuse-values, the older release's values take the place of the chart's own.
  const older = { labelGuard: null, flowSchema: null, "guard.gateNewNodes": null, "guard.enabled": true };
  assert.deepEqual(await render(older).then(JSON.stringify), JSON.stringify(await render({ "guard.enabled": true })));
});

test("a CRD applied from crds/ is taken over with its policies, upgrades with the chart, and stays at uninstall", async () => {
  await cluster.mustKubectl(["apply", "-f", "crds"]);
  const older = readCrd().spec;
  older.names.shortNames = ["older"];
  await cluster.mustKubectl(["apply", "-f", "-"], { input: JSON.stringify({ ...readCrd(), spec: older }) });
  // For a moment after its CRD has changed, the API server refuses a policy.
  const { metadata } = await succeeds(() => fleet.addPolicy("early", { advertise: [{ name: DONGLE, quantity: 4 }] }));
  const install = ["install", "restock", CHART, ...set({ replicaCount: 0 })];
  assert.match((await tryHelm(cluster, install)).stderr, /cannot be imported/);

  const [, ...step] = /add `(--take-ownership) (--force-conflicts)`/.exec(readFileSync("docs/install.md", "utf8"));
  await mustHelm(cluster, [...install, ...step]);
  assert.deepEqual((await api.get(CRD)).spec.names.shortNames, ["nrp"]);
  await mustHelm(cluster, ["upgrade", "restock", CHART, ...set({ replicaCount: 0 })]);
  await mustHelm(cluster, ["uninstall", "restock"]);
  assert.equal((await fleet.policy("early")).metadata.uid, metadata.uid);
});

test("the guard changes nothing else, touches no other user's write, and never blocks the kubelet", GUARD, async () => {
  await setGuard(cluster, true);
  const asKubelet = { as: cluster.tokens["system:node:node-1"] };
  const harmful = { ...values({ [DONGLE]: 0, "other.io/x": 0, cpu: 0 }), nodeInfo: { bootID: "second" } };
  const records = { "restock.dev/advertised": DONGLE, "restock.dev/plugins": GPU };
  async function stored(
    annotations,
    status,
    options = asKubelet,
    resources = { [DONGLE]: 4, [GPU]: 2, "other.io/x": 1 },
  ) {
    await fleet.addNode("node-1", { annotations, resources });
    const node = await api
      .strategicPatch(`${NODES}/node-1/status`, { status }, options)
      .finally(() => fleet.deleteNode("node-1"));
    return [DONGLE, GPU, "other.io/x", "cpu", "memory"].map((name) => valueIn(node, name)).join(" ");
  }
  const UNGUARDED = "0/0 2/2 0/0 0/0 32Gi/32Gi";
  assert.equal(await stored(records, harmful), "4/4 0/0 0/0 0/0 32Gi/32Gi");
  assert.equal(await stored(records, harmful, asKubelet, {}), "absent 0/0 0/0 0/0 32Gi/32Gi");
  assert.equal(await stored(records, values({ [DONGLE]: 3, [GPU]: 1 })), "3/3 1/1 1/1 8/8 32Gi/32Gi");
  assert.equal(await stored(records, { nodeInfo: { bootID: "" } }), "4/4 2/2 1/1 8/8 32Gi/32Gi");
  assert.equal(
    await stored(records, { capacity: null, allocatable: null, nodeInfo: { bootID: "second" } }),
    "absent absent absent absent absent",
  );
  assert.equal(await stored(records, harmful, {}), UNGUARDED);
  assert.equal(await stored({ ...records, "restock.dev/paused": "true" }, harmful), UNGUARDED);
  assert.equal(await stored({}, harmful), UNGUARDED);
  for (const odd of [
    "",
    ",,,",
    "cpu,memory",
    "kubernetes.io/x",
    "a/b/c,~0,../x",
    '"],{',
    "\u0000é",
    "a.io/b,a.io/b",
    ",".repeat(100_000),
    Array.from({ length: 9000 }, (_, index) => `a.io/n${index}`).join(),
  ]) {
    assert.equal(
      await stored({ "restock.dev/advertised": odd, "restock.dev/plugins": odd }, harmful),
      UNGUARDED,
      odd.slice(0, 20),
    );
  }
});

test("check finds each fault of an install, and gives its fix", async (t) => {
  const hasGuard = canTest(t, "MutatingAdmissionPolicy");
  await setGuard(cluster, hasGuard);
  await fleet.addNode("gated");
  await fleet.addNode("orphan", { taints: [{ key: GATE, effect: "NoSchedule" }] });
  await fleet.addPolicy("gated", {
    gate: { taintKey: "restock.dev/untolerated" },
    advertise: [{ name: DONGLE, expression: "1 +" }],
    recovery: { deleteRefusedPods: true },
  });
  await api.create(DAEMON_SETS, daemonSetObject("plugin"));
  await api.create(DAEMON_SETS, daemonSetObject("logs"));
  await api.create(DAEMON_SETS, daemonSetObject("tolerant", { tolerations: [{ operator: "Exists" }] }));
  await api.create(DAEMON_SETS, daemonSetObject("elsewhere", { nodeSelector: { pool: "other" } }));
  await api.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/restock", {
    rules: CONTROLLER_RULES.filter(({ resources }) => !resources.includes("nodes/status")),
  });
  if (hasGuard) await cluster.mustKubectl(["delete", "mutatingadmissionpolicybinding", "restock-strip-on-boot"]);
  await api.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/restock-warn-labels-in-use");
  await api.patch(
    CRD,
    [{ op: "remove", path: "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/priority" }],
    { type: "application/json-patch+json" },
  );

  const expected = {
    crd: /another release's schema.*helm upgrade/,
    controller: /0 of 0 replicas.*kubectl -n default describe/,
    permissions: /may not patch nodes\/status .*rbac.create=true/,
    lease: /nobody is renewing.*kubectl -n default logs/,
    guard: hasGuard ? /strip-on-boot is missing or not bound.*helm upgrade/ : /off, because guard.enabled is false/,
    "label-guard": /warn-labels-in-use is missing or not bound.*helm upgrade/,
    taints: /it can add restock.dev\/untolerated to gated/,
    tolerations: /could keep restock's own pods from.*gateTaintKeys/,
    policies: /gated is broken.*kubectl edit nrp gated/,
    coverage: /a live policy lists every device/,
    daemonsets: /default\/plugin off.*operator: Exists/,
    nodes: /open the gate on orphan.*kubectl taint node orphan/,
    recovery: /it is on in gated, but the controller may not delete pods.*recovery.enabled=true/,
    autoscaler: /no cluster-autoscaler was found/,
  };
  const passing = ["taints", "coverage", "autoscaler", ...(hasGuard ? [] : ["guard"])];
  await succeeds(async () => {
    const { code, stdout } = await restock(cluster.kubeconfig, [
      "check",
      "-o",
      "json",
      "--ignore-daemonset=default/logs",
    ]);
    const { checks } = JSON.parse(stdout);
    assert.deepEqual(
      checks.map(({ name, ok }) => [name, ok]),
      Object.keys(expected).map((name) => [name, passing.includes(name)]),
    );
    for (const { name, message, cure } of checks) assert.match(`${message} ${cure}`, expected[name]);
    assert.equal(code, 1);
  });
});
