import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { CRDS, POLICIES } from "../../harness/api.ts";
import { readCrd } from "../../harness/control-plane.ts";
import { DONGLE, policyObject } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { succeeds } from "../../harness/wait.ts";
import { readPolicyFiles } from "../../src/cli/input/policies.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();

const counted = (quantity) => `advertise: [{name: a.io/b, quantity: ${quantity}}]`;
const named = (name) => `advertise: [{name: "${name}", quantity: 1}]`;
const plugin = (fields) => `devicePlugins: [{${fields}}]`;
const WHOLE = /whole number|of type integer/;
const EXTENDED = /must be an extended resource's name/;

/** A spec in YAML, and what both refusals must say; nothing where it is valid. */
const CASES = [
  ...["4", '"4"', "10000", "10k", "3000m", "1.5Gi", "1e3", '"1e3"', "4.0", "0x10", "8Pi", "1.5k", "1.1e1"].map(
    (value) => [counted(value)],
  ),
  ...["0.5", "500m", "1500m", "1.0001", "1000001u", "0.1Ki"].map((value) => [counted(value), WHOLE]),
  ...["0", '"0"', "-1", '"-1"'].map((value) => [counted(value), /at least 1|negative/]),
  ...["9Pi", "1Ei", '"1e30"', "9007199254740994"].map((value) => [counted(value), /8Pi/]),
  ...["four", '""', "1GB", "4K", '"1 Gi"'].map((value) => [counted(value), /such as 4, 10k or 1.5Gi/]),
  [counted("true"), /quantity/],
  ...["smarter-devices/kvm", "nokia.k8s.io/shared_caas", `${"a".repeat(244)}/b`].map((name) => [named(name)]),
  ...[
    "cpu",
    "hugepages-2Mi",
    "kubernetes.io/x",
    "node.kubernetes.io/x",
    "requests.a.io/x",
    "A.io/x",
    "a.io/",
    "a.io/x/y",
    "a.io/x,y",
    "a.io/*",
    `a.io/${"x".repeat(64)}`,
    `${"a".repeat(245)}/b`,
  ].map((name) => [named(name), EXTENDED]),
  ["advertise: [{name: a.io/b, quantity: 1}, {name: a.io/b, quantity: 2}]", /Duplicate value|listed twice/],
  [`${counted(1)}\n  ${plugin("name: a.io/b")}`, /listed twice/],
  [`${counted(1)}\n  waitFor: [{name: a.io/b}]`, /listed twice/],
  [`${plugin("name: a.io/b")}\n  waitFor: [{name: a.io/b}]`, /listed twice/],
  ["advertise: [{name: a.io/b}]", /exactly one of quantity, fromLabel and expression/],
  ["advertise: [{name: a.io/b, quantity: 1, fromLabel: x}]", /exactly one of/],
  ["advertise: [{name: a.io/b, quantity: null, fromLabel: x}]"],
  ['advertise: [{name: a.io/b, fromLabel: "not a key"}]', /must be a label key/],
  [`advertise: [{name: a.io/b, expression: "${"1+".repeat(512)}1"}]`, /1024/],
  [`advertise: [${Array.from({ length: 31 }, (_, index) => `{name: a.io/b${index}, quantity: 1}`)}]`, /30/],
  ["advertise: [{name: a.io/b, quantiy: 1}]", /unknown field/],
  ["advertise:\n  gate:"],
  ["releaseAfterSeconds: 0"],
  ["releaseAfterSeconds: -1", /greater than or equal to 0|at least 0/],
  [plugin("name: a.io/b, draDriver: d.io")],
  [plugin("name: a.io/b, draDriver: D_"), /must be a driver's name/],
  [plugin('name: "a.io/*", draDriver: d.io'), /draDriver cannot be used with a pattern/],
  ...["akri.sh/*", "nvidia.com/mig-*"].map((name) => [plugin(`name: "${name}", minimum: 0, pruneAfterSeconds: 600`)]),
  ...["**", "akri*", "*/gpu", "a.io/*x", "a.io/**", "kubernetes.io/*"].map((name) => [
    plugin(`name: "${name}"`),
    /a pattern is \* alone, or needs a whole domain/,
  ]),
  [plugin("name: memory"), EXTENDED],
  [plugin("name: a.io/b, pruneAfterSeconds: 599"), /600/],
  [plugin("name: a.io/b, minimum: -1"), /at least 0|negative/],
  ...[
    "minimum: 1, minimumFromLabel: x",
    'minimum: 0, minimumExpression: "1"',
    'minimumFromLabel: x, minimumExpression: "1"',
  ].map((sources) => [
    plugin(`name: a.io/b, ${sources}`),
    /at most one of minimum, minimumFromLabel and minimumExpression/,
  ]),
  [plugin('name: "a.io/*", minimumExpression: "2 * 4", allHealthy: true')],
  [plugin('name: a.io/b, minimumExpression: ""'), /minimumExpression/],
  ['nodeConditions: [{type: Ready}, {type: a.io/Broken, status: "False"}]'],
  ["nodeConditions: [{type: A, status: True}]", /type string|"Unknown", in quotes/],
  ['nodeConditions: [{type: A, status: "true"}]', /True.*False.*Unknown/],
  ['nodeConditions: [{type: A}, {type: A, status: "False"}]', /Duplicate value|listed twice/],
  ['nodeConditions: [{type: "Driver ready"}]', /must be a condition's type/],
  ...["ExtendedResourcesReady", "KubeletRestartSafe"].map((type) => [
    `nodeConditions: [{type: ${type}}]`,
    /would wait for itself/,
  ]),
  ["waitFor: [{name: ephemeral-storage, minimum: 1Gi}, {name: cpu, minimum: 500m}, {name: a.io/b}]"],
  ["waitFor: [{name: cpu, minimum: -1m}]", /not negative/],
  ['waitFor: [{name: "a.io/*"}]', /must be a resource's name/],
  ["draDrivers: [{name: gpu.example.com}]"],
  ["draDrivers: [{name: gpu/example}]", /must be a driver's name/],
  ["gate: {}"],
  ["gate: {taintKey: startup-taint.cluster-autoscaler.kubernetes.io/gpu, onTimeout: Hold}"],
  ...["node.kubernetes.io/unschedulable", "restock.dev.evil.io/x", "dedicated"].map((key) => [
    `gate: {taintKey: ${key}}`,
    /must begin with restock.dev\/ or startup-taint/,
  ]),
  ["gate: {taintKey: restock.dev/}", /must be a taint key/],
  ["gate: {onTimeout: Wait}", /Open.*Hold/],
  ["gate: {timeoutSeconds: 0}", /timeoutSeconds/],
  ["gate: {whileRunning: {}}"],
  ["gate: {whileRunning: {afterSeconds: 30, maxNodes: 0}}"],
  ["gate: {whileRunning: {maxNodes: 100%}}"],
  ...["101%", "'3'", "-1", "2.5%"].map((budget) => [
    `gate: {whileRunning: {maxNodes: ${budget}}}`,
    /must be a number of nodes/,
  ]),
  ["gate: {whileRunning: {afterSeconds: 0}}", /afterSeconds/],
  ["recovery: {deleteRefusedPods: true}"],
  [`${plugin("name: a.io/*, daemonSet: kube-system/a.b-c")}\n  recovery: {restartPlugins: true}`],
  [`${plugin("name: a.io/b")}\n  recovery: {restartPlugins: true}`, /names its daemonSet/],
  ["recovery: {restartPlugins: true}", /names its daemonSet/],
  ...["plugin", "a/", "a/b/c", "a.b/c", "a/B"].map((id) => [
    plugin(`name: a.io/b, daemonSet: "${id}"`),
    /a DaemonSet's namespace and name/,
  ]),
  ["recovery: {evictPodsWithoutDevice: 1}", /evictPodsWithoutDevice/],
  ["dryRun: yes"],
  ['dryRun: "true"', /dryRun/],
  ["priority: 1.5", /priority/],
  ...["{}", "{matchLabels: {}}", "{matchLabels: {pool: null}}", "{matchExpressions: []}"].map((selector) => [
    `nodeSelector: ${selector}`,
    /match on the label kubernetes.io\/os/,
  ]),
  ["nodeSelector:", /[Rr]equired/],
  ["nodeSelector: {matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}"],
  ["nodeSelector: {matchLabels: {since: 2026-01-02, blank: ''}}"],
  ...["true", "on", "1"].map((value) => [
    `nodeSelector: {matchLabels: {gpu: ${value}}}`,
    /type string|put it in quotes/,
  ]),
  ['nodeSelector: {matchLabels: {"bad key": x}}', /must be a label key/],
  ['nodeSelector: {matchLabels: {pool: "a b"}}', /must be a label value/],
  ["nodeSelector: {matchExpressions: [{key: a, operator: In}]}", /In and NotIn need values/],
  ["nodeSelector: {matchExpressions: [{key: a, operator: Exists, values: [x]}]}", /take none/],
  ["nodeSelector: {matchExpressions: [{key: a, operator: Gt, values: ['1']}]}", /In.*NotIn/],
];

function policyFile(name, spec) {
  const selector = spec.startsWith("nodeSelector") ? "" : "nodeSelector: {matchLabels: {pool: x}}\n  ";
  const file = join(cluster.folder, `${name}.yaml`);
  writeFileSync(
    file,
    `apiVersion: restock.dev/v1alpha1\nkind: NodeResourcePolicy\nmetadata: {name: ${name}}\nspec:\n  ${selector}${spec}\n`,
  );
  return file;
}

const fileErrors = (file) =>
  readPolicyFiles([file]).then(
    () => "",
    (error) => error.errors.map(({ message }) => message).join("\n"),
  );
const serverErrors = async (file) => (await cluster.kubectl(["create", "--dry-run=server", "-f", file])).stderr;

for (const [index, [spec, cause]] of CASES.entries()) {
  test(`the API server and plan both ${cause ? "refuse" : "accept"} ${spec.replace(/\s+/g, " ").slice(0, 100)}`, async () => {
    const file = policyFile(`case-${index}`, spec);
    for (const said of [await serverErrors(file), await fileErrors(file)]) assert.match(said, cause ?? /^$/);
  });
}

test("plan also refuses a broken expression, which the API server cannot see", async () => {
  const file = policyFile("broken", 'advertise: [{name: a.io/b, expression: "node.cpu / 2"}]');
  assert.equal(await serverErrors(file), "");
  assert.match(await fileErrors(file), /broken.yaml:6:42 spec.advertise\[0\].expression: node has no field "cpu"/);
  const least = policyFile("least", 'devicePlugins: [{name: a.io/a}, {name: a.io/b, minimumExpression: "cards"}]');
  assert.equal(await serverErrors(least), "");
  assert.match(
    await fileErrors(least),
    /least.yaml:6:69 spec.devicePlugins\[1\].minimumExpression: unknown variable "cards"/,
  );
});

test("a policy that a laxer CRD let in stops no other, and what it owned stays", async (t) => {
  await operatorFor(t, cluster);
  for (const name of ["lax", "sound"]) {
    await fleet.addNode(name);
    await fleet.addPolicy(name, { advertise: [{ name: DONGLE, quantity: 4 }] });
    await fleet.valueBecomes(name, DONGLE, "4/4");
  }
  const { metadata, spec } = readCrd();
  spec.versions[0].schema.openAPIV3Schema.properties.spec = {
    type: "object",
    "x-kubernetes-preserve-unknown-fields": true,
  };
  await api.patch(`${CRDS}/${metadata.name}`, { spec });
  await succeeds(() =>
    fleet.editPolicy("lax", { nodeSelector: { matchLabels: null }, advertise: [{ name: "cpu", quantity: 1 }] }),
  );
  await api.create(POLICIES, { ...policyObject("garbage"), spec: { advertise: 7 } });

  const { stalled } = await fleet.statusOf("lax", (status) => status.stalled !== undefined);
  assert.equal(stalled.reason, "InvalidPolicy");
  assert.match(stalled.message, /spec.nodeSelector: must not be empty/);
  await fleet.editPolicy("sound", { advertise: [{ name: DONGLE, quantity: 5 }] });
  await fleet.valueBecomes("sound", DONGLE, "5/5");
  assert.deepEqual([await fleet.value("lax", DONGLE), await fleet.value("lax", "cpu")], ["4/4", "8/8"]);
});

test("the API server adds no field to a policy that release 0.2, which runs on during an upgrade, would refuse", async () => {
  const spec = {
    nodeSelector: { matchLabels: { pool: "old" } },
    advertise: [{ name: "a.io/a", quantity: 1 }],
    devicePlugins: [{ name: "a.io/b" }],
    waitFor: [{ name: "a.io/c" }],
    draDrivers: [{ name: "a.io", minimum: 1 }],
    nodeConditions: [{ type: "Up", status: "True" }],
    gate: {
      taintKey: "restock.dev/x",
      timeoutSeconds: 1,
      onTimeout: "Open",
      whileRunning: { afterSeconds: 1, maxNodes: 1 },
    },
    recovery: { deleteRefusedPods: false, evictPodsWithoutDevice: false },
    priority: 0,
    dryRun: false,
    releaseAfterSeconds: 0,
  };
  assert.deepEqual((await api.create(`${POLICIES}?dryRun=All`, policyObject("old", spec))).spec, spec);
});
