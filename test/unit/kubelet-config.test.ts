// A kubelet's configuration as `preflight` reads it. test/kubelet/patch-night.test.ts holds the arithmetic to a real kubelet.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { stringify } from "yaml";
import { container, GPU, nodeObject, ownedBy, podObject } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { scratchFolder } from "../../harness/processes.ts";
import { preflight } from "../../src/cli/commands/preflight/query.ts";
import { readKubeletConfig } from "../../src/cli/input/kubelet-config.ts";
import { resizesOf } from "../../src/kubelet/change.ts";
import { faultsOf, reservedOf } from "../../src/kubelet/config.ts";
import { explain } from "../../src/kubelet/explain.ts";
import { reasonOf } from "../../src/kubelet/refusal.ts";
import { slimNode } from "../../src/model/node.ts";
import { gpuPod, inputFor, NOW, pod, rawNode, shown, stamp, withStatus } from "../support/planning.ts";

const [MI, GI] = [2 ** 20, 2 ** 30];
const HEAD = { apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration" };
const folder = scratchFolder();
function saved(content, name = "config.yaml") {
  mkdirSync(dirname(join(folder, name)), { recursive: true });
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
const configOf = (fields) => readKubeletConfig(saved(stringify({ ...HEAD, ...fields })));

const NONE = { evictionHard: {} };
const ONE_THRESHOLD = { evictionHard: { "memory.available": "1Gi" } };
const MERGED = { ...ONE_THRESHOLD, mergeDefaultEvictionSettings: true };
/** What real nodes with a disk of 100Gi report. */
const LESS_A_TENTH = 96_636_764_000;

// The node has 8 cores, 32Gi of memory and a disk of 100Gi, and reserves nothing so far.
for (const [story, fields, expected, options] of [
  ["no thresholds mean the default ones", {}, { memory: 32 * GI - 100 * MI, "ephemeral-storage": LESS_A_TENTH }],
  ["an empty map of thresholds means none", NONE, {}],
  ["one threshold turns the others off", ONE_THRESHOLD, { memory: 31 * GI }],
  ["the defaults can be merged in", MERGED, { memory: 31 * GI, "ephemeral-storage": LESS_A_TENTH }],
  ["1.32 does not merge them", MERGED, { memory: 31 * GI }, { kubeletVersion: "v1.32.9" }],
  ["0% and 100% are off", { evictionHard: { "memory.available": "100%", "nodefs.available": "0%" } }, {}],
  ["a percentage is of the capacity", { evictionHard: { "memory.available": "25%" } }, { memory: 24 * GI }],
  [
    "Windows has its own default",
    { localStorageCapacityIsolation: false },
    { memory: 32 * GI - 500 * MI },
    { labels: { "kubernetes.io/os": "windows" } },
  ],
  [
    "reservations and the threshold add up",
    {
      ...ONE_THRESHOLD,
      systemReserved: { cpu: "500m", memory: "2Gi", pid: "100" },
      kubeReserved: { cpu: "1", memory: "1Gi" },
    },
    { cpu: 6500, memory: 28 * GI },
  ],
  ["huge pages come off memory", NONE, { memory: 30 * GI }, { resources: { "hugepages-2Mi": "2Gi" } }],
  [
    "reserved CPUs take the place of both reservations",
    { ...NONE, reservedSystemCPUs: "0-2,2,7", systemReserved: { cpu: "1" }, kubeReserved: { cpu: "1" } },
    { cpu: 4000 },
  ],
  ["podsPerCore caps maxPods", { ...NONE, maxPods: 50, podsPerCore: 2 }, { pods: 16 }],
  ["maxPods caps podsPerCore", { ...NONE, maxPods: 50, podsPerCore: 10 }, { pods: 50 }],
  ["a maxPods of 0 is the default", { ...NONE, maxPods: 0 }, {}],
]) {
  test(`allocatable: ${story}`, async () => {
    const resizes = resizesOf(slimNode(rawNode(options)), { config: await configOf(fields) });
    assert.deepEqual(Object.fromEntries(resizes.map(({ name, to }) => [name, to])), expected);
  });
}

const FIELDS = { maxPods: 7, systemReserved: { memory: "1Gi" }, shutdownGracePeriod: "0s" };
const YAML = stringify({ ...HEAD, ...FIELDS });
for (const [form, content] of Object.entries({
  JSON: JSON.stringify({ ...HEAD, ...FIELDS }),
  "/configz": JSON.stringify({ kubeletconfig: FIELDS }),
  "a BOM and CRLF": `\ufeff${YAML.replaceAll("\n", "\r\n")}`,
  "UTF-16": Buffer.from(`\ufeff${YAML}`, "utf16le"),
  "kubeadm's file": `kind: ClusterConfiguration\n---\n${YAML}---\n`,
  "kubeadm's ConfigMap": stringify({ kind: "ConfigMap", data: { kubelet: YAML } }),
  "an appended line": `${YAML.replace("maxPods: 7", "maxPods: 110")}maxPods: 7\n`,
  "a blank field": `${YAML}evictionHard:\n`,
})) {
  test(`a configuration is read from ${form}`, async () => {
    const config = await readKubeletConfig(saved(content));
    assert.deepEqual(
      [config.maxPods, reservedOf(config, "memory"), config.evictionHard, faultsOf(config)],
      [7, GI, undefined, []],
    );
  });
}

const KIND = "kind: KubeletConfiguration\n";
for (const [content, error] of [
  ["", /found no "kind: KubeletConfiguration" in .*config.yaml/],
  ["maxPods: 5", /found no "kind: KubeletConfiguration"/],
  [`${YAML}---\n${YAML}`, /found 2 objects of kind KubeletConfiguration/],
  [`${KIND}maxPods: "5"`, /config.yaml:2:10 maxPods: must be a/],
  [`${KIND}maxPods: -1`, /maxPods: must be at least 0/],
  [`${KIND}systemReserved: {cpu: 1}`, /systemReserved.cpu: must be text.*put it in quotes/],
  [`${KIND}systemReserved: {memory: 2GB}`, /systemReserved.memory: must be a quantity.*not "2GB"/],
  [`${KIND}kubeReserved: {memroy: 2Gi}`, /kubeReserved.memroy: unknown field; did you mean "memory"/],
  [`${KIND}evictionHard: {memory.available: <1Gi}`, /must be a quantity above 0 or a percentage.*not "<1Gi"/],
  [`${KIND}evictionHard: {nodefs.available: 101%}`, /not "101%"/],
  [`${KIND}reservedSystemCPUs: 3-1`, /must be a list of CPUs/],
  [`${KIND}shutdownGracePeriod: "30"`, /must be a duration/],
  [`${KIND}shutdownGracePeriod: ${"11s".repeat(28)}x`, /must be a duration, such as 30s/],
]) {
  test(`a configuration is refused: ${error.source}`, () =>
    assert.rejects(readKubeletConfig(saved(content)), (thrown) => {
      assert.match((thrown.errors?.[0] ?? thrown).message, error);
      return true;
    }));
}

const findings = ({ refusals }) =>
  refusals.map(({ pod, cause, certainty }) => `${pod.name} ${reasonOf(cause)} ${certainty}`);

test("a rise is not counted on, and a reservation above the capacity fails even an empty node", async () => {
  const tight = withStatus(rawNode(), { allocatable: { pods: "1" } });
  const input = inputFor(tight, [], { pods: [pod("old"), pod("new", { second: 1 })] });
  assert.deepEqual(findings(preflight(input, "restart", { config: await configOf({}) })), ["new OutOfpods certain"]);
  const config = await configOf({ systemReserved: { cpu: "9" } });
  const { verdict, wontStart } = preflight(inputFor(rawNode(), []), "restart", { config });
  assert.deepEqual(
    [verdict, wontStart],
    ["unsafe", "the kubelet would not start: it would reserve 9 of cpu, and the node has 8"],
  );
});

test("under the stand-in a reboot is a race whatever the file shows, and a shutdown grace period is named", async () => {
  const report = JSON.stringify({
    bootID: "first",
    version: "0.4.0",
    enabled: true,
    outcome: "idle",
    resources: [GPU],
    leftAt: stamp(NOW),
  });
  const covered = rawNode({ resources: { [GPU]: 1 }, annotations: { "restock.dev/stand-in": report } });
  const pods = [gpuPod("holder", shown("main", -3000), { metadata: ownedBy("ReplicaSet", "r") }), pod("plain")];
  const ask = async (node, fields, event = "reboot") =>
    findings(preflight(inputFor(node, [], { pods }), event, { config: fields && (await configOf(fields)) }));
  const [RACE, ENDED] = [
    ["holder UnexpectedAdmissionError possible"],
    ["holder Terminated possible", "plain Terminated possible"],
  ];
  assert.deepEqual(await ask(covered, undefined), [...RACE, "plain Terminated possible"]);
  assert.deepEqual(await ask(covered, { shutdownGracePeriod: "0s" }), RACE);
  assert.deepEqual(await ask(rawNode({ resources: { [GPU]: 1 } }), {}), RACE);
  assert.deepEqual(await ask(covered, { shutdownGracePeriod: "0m30s" }), ENDED);
  assert.deepEqual(
    await ask(covered, { shutdownGracePeriodByPodPriority: [{ shutdownGracePeriodSeconds: 5 }] }),
    ENDED,
  );
  assert.deepEqual(await ask(covered, { shutdownGracePeriod: "30s" }, "restart"), []);
});

test("preflight judges a file of nodes and pods with no cluster, by the version and configuration to come", async () => {
  const ports = [{ containerPort: 80, hostPort: 80 }];
  const running = (name, second, spec) => ({
    ...podObject(name, { nodeName: "n", metadata: { creationTimestamp: stamp(NOW + second * 1000) }, ...spec }),
    status: { phase: "Running" },
  });
  const pods = [
    running("web", 0, { containers: [container("main", {}, { ports })] }),
    running("proxied", 1, { initContainers: [container("side", {}, { restartPolicy: "Always", ports })] }),
  ];
  const nodes = [rawNode({ kubeletVersion: "v1.33.4" }), nodeObject("empty")];
  const file = saved(JSON.stringify({ kind: "List", items: [...nodes, ...pods, ...pods] }), "cluster.json");
  const ask = (args, input = "") => restock(null, ["preflight", "--nodes", file, ...args], { input });
  const [same, newer, smaller, absent, podless] = await Promise.all([
    ask([]),
    ask(["n", "--kubelet-version", "1.34"]),
    ask(
      ["-l", "pool=n", "--kubelet-config", "-"],
      `${KIND}maxPods: 1\npodspercore: 1\nevictionHard: {}\napiVersion: ${HEAD.apiVersion}`,
    ),
    ask(["m"]),
    restock(null, ["preflight", "--nodes", "-"], { input: JSON.stringify(nodes[0]) }),
  ]);
  assert.deepEqual(
    [same, newer, smaller, absent, podless].map(({ code }) => code),
    [0, 1, 1, 2, 2],
  );
  assert.match(same.stderr, /^2 of 2 nodes safe.*Not checked: pods that the file leaves out/s);
  assert.match(newer.stdout, /default\/proxied +NodePorts +certain.*\nFixes:\n/s);
  assert.match(newer.stderr, /all else that a new minor version changes/);
  assert.match(smaller.stdout, /default\/proxied +OutOfpods +certain/);
  assert.match(smaller.stderr, /<stdin>:3:14 podspercore: the kubelet ignores this field; did you mean "podsPerCore"/);
  assert.match(
    smaller.stderr,
    /Allocatable on n: pods 110 -> 1\..*Not checked: the kubelet's flags and any drop-in files/s,
  );
  assert.match(absent.stderr, /the file has no node named "m"/);
  assert.match(podless.stderr, /found no Pod .* kubectl get nodes,pods --all-namespaces/);
});

test("drop-ins are merged in the kubelet's order, from their folder, its parent, or a second flag", async () => {
  const dropIn = (name, fields) => saved(stringify({ ...HEAD, ...fields }), `etc/config.json.d/${name}`);
  const main = saved(
    JSON.stringify({ ...HEAD, maxPods: 50, systemReserved: { cpu: "1", memory: "1Gi" } }),
    "etc/config.json",
  );
  saved("kind: Config", "etc/kubelet.conf");
  dropIn("10-first.conf", { maxPods: 9, systemReserved: { memory: "2Gi" } });
  dropIn("20-more/pods.conf", { maxPods: 2, ...ONE_THRESHOLD });
  dropIn("30-ignored.conf.bak", { maxPods: 99 });
  const after = async (...paths) => {
    const resizes = resizesOf(slimNode(rawNode()), { config: await readKubeletConfig(...paths) });
    return Object.fromEntries(resizes.map(({ name, to }) => [name, to]));
  };
  const ofDropIns = { memory: 29 * GI, "ephemeral-storage": LESS_A_TENTH, pods: 2 };
  assert.deepEqual(await after(`${main}.d`), ofDropIns);
  assert.deepEqual(await after(dirname(main)), { cpu: 7000, ...ofDropIns });
  assert.deepEqual(await after(main, `${main}.d`), { cpu: 7000, ...ofDropIns });

  dropIn("15-old.conf", { apiVersion: "kubelet.config.k8s.io/v1" });
  assert.match(faultsOf(await readKubeletConfig(dirname(main))).join(), /^apiVersion must be/);
  dropIn("40-bad.conf", { maxPods: "2" });
  await assert.rejects(after(dirname(main)), ({ errors }) => /40-bad.conf:3:10 maxPods/.test(errors[0].message));
});

const tolerating = (tolerationSeconds) => ({
  tolerations: ["unreachable", "not-ready"].map((name) => ({
    key: `node.kubernetes.io/${name}`,
    operator: "Exists",
    effect: "NoExecute",
    tolerationSeconds,
  })),
});
const owned = (kind = "ReplicaSet") => ({ metadata: ownedBy(kind, "owner") });
const holder = (spec) => gpuPod("a", shown("main", -3000), spec);

for (const [story, subject, expected, downtimeSeconds = 375, event = "reboot"] of [
  [
    "a bare pod with the default toleration",
    pod("a", tolerating(300)),
    /^it is evicted .* 300 s.*tolerationSeconds: 375/,
  ],
  ["a pod with no toleration", pod("a"), /away for 0 s/],
  [
    "a pod that holds a device, beside its other risk",
    holder({ ...tolerating(300), ...owned() }),
    /plugin is back; also, it is evicted/,
  ],
  ["no pod that tolerates the downtime", pod("a", tolerating(375)), /^$/],
  ["no pod that tolerates it for good", pod("a", tolerating(undefined)), /^$/],
  ["no pod that is replaced and holds nothing", pod("a", { ...tolerating(300), ...owned() }), /^$/],
  ["no DaemonSet's pod", holder(owned("DaemonSet")), /plugin is back$/],
  ["no pod in a short reboot", pod("a", tolerating(300)), /^$/, 120],
  ["no pod in a restart", pod("a", tolerating(300)), /^$/, 375, "restart"],
]) {
  test(`the downtime evicts ${story}`, async () => {
    const input = inputFor(rawNode({ resources: { [GPU]: 1 } }), [], { pods: [subject] });
    const { refusals } = preflight(input, event, { downtimeSeconds, running: await configOf({}) });
    assert.match(refusals.map((each) => explain("n", each).fact).join(), expected);
  });
}

test("a graceful shutdown counts under the running configuration too, since that may be what shuts down", async () => {
  const input = inputFor(rawNode(), [], { pods: [pod("a", owned())] });
  const [running, config] = [await configOf({ shutdownGracePeriod: "30s" }), await configOf({})];
  for (const change of [{ running }, { running, config }])
    assert.deepEqual(findings(preflight(input, "reboot", change)), ["a Terminated possible"]);
  assert.deepEqual(findings(preflight(input, "reboot", {})), []);
});
