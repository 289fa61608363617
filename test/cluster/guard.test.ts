import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { CRDS, NODES, POLICIES } from "../../harness/api.ts";
import { readCrd } from "../../harness/control-plane.ts";
import {
  addConfirmedPolicy,
  asKubeletOf,
  installChart,
  newNodesGet,
  statusGuardBecomes,
  tryRegistering,
} from "../../harness/guard.ts";
import { GUARD_FLAGS } from "../../harness/helm.ts";
import { needs, offers } from "../../harness/lanes.ts";
import { DONGLE, GATE, GPU, nodeObject, policyObject, requiring, valueIn, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { parsePolicy, selects } from "../../src/api/policy.ts";
import { KUBELETS_OWN_NAMES, VIRTUAL_KUBELET_LABELS, VIRTUAL_KUBELET_TAINT } from "../../src/model/kubelet-names.ts";
import { slimNode } from "../../src/model/node.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false, flags: GUARD_FLAGS });
const GUARD = needs("MutatingAdmissionPolicy");
const CRD = `${CRDS}/${readCrd().metadata.name}`;
const CHART_VALUES = { "crds.enabled": true, "crds.keep": false, "guard.gateNewNodes": true };
const GATED_GPUS = { devicePlugins: [{ name: GPU }], gate: {} };
const OWN_TAINT = `${GATE}=restock:NoSchedule`;
const inPool = (pool) => ({ nodeSelector: { matchLabels: { pool } } });

/** A node's extended values and its taints, less the one that the API server gives every new node. */
const footprint = (node) => [
  ...Object.keys(node.status.capacity ?? {})
    .filter((name) => name.includes("/"))
    .map((name) => `${name} ${valueIn(node, name)}`),
  ...(node.spec.taints ?? [])
    .filter(({ key }) => key !== "node.kubernetes.io/not-ready")
    .map(({ key, value = "", effect }) => `${key}=${value}:${effect}`),
];
const registered = async (name, options) => footprint(await tryRegistering(api, nodeObject(name, options)));
const register = (name, options) => api.create(NODES, nodeObject(name, options), asKubeletOf(name));
const policiesAreKnown = () => newNodesGet(api, { zero: true, taint: true });

test("a node registers while the CRD is missing, and while Helm installs it", async () => {
  await installChart(cluster, { ...CHART_VALUES, "crds.enabled": false });
  if (offers("MutatingAdmissionPolicy")) await statusGuardBecomes(api, true);
  assert.deepEqual(await registered("early"), []);

  let isInstalled = false;
  const install = installChart(cluster, CHART_VALUES).finally(() => (isInstalled = true));
  while (!isInstalled) assert.deepEqual(await registered("early"), []);
  await install;
  await eventually(() => api.get(POLICIES));
});

const listOn = async (name) => (await fleet.node(name)).metadata.annotations?.["restock.dev/labels-in-use"];
const label = (name, ...args) => cluster.kubectl(["label", "node", name, "--overwrite", ...args]);
const tryLabel = (name, ...args) => label(name, "--dry-run=server", ...args);
const SILENT = [0, ""];
const outcome = ({ code, stderr }) => [code, stderr];

/** Gives the status and the warning of a dry run. */
async function answerTo(name, metadata, options = {}) {
  const type = "application/merge-patch+json";
  const response = await api.open("PATCH", `${NODES}/${name}?dryRun=All`, { metadata }, { type, ...options });
  response.resume();
  return [response.statusCode, /require the labels? (.*?)\. /.exec(response.headers.warning)?.[1]];
}

test("kubectl warns whoever takes a label from running pods, and of no other edit", async (t) => {
  await operatorFor(t, cluster);
  const os = { "kubernetes.io/os": "linux" };
  await fleet.addNode("gpu-7", { labels: { pool: "gpu-7", hpc: "true", rack: "4", logs: "on", spare: "x", ...os } });
  await fleet.addPolicy("gpu-7");
  await fleet.addPod("job", "gpu-7", { nodeSelector: { hpc: "true", ...os } });
  await fleet.addPod("racked", "gpu-7", {
    affinity: requiring({ matchExpressions: [{ key: "rack", operator: "Exists" }] }),
  });
  await fleet.addPod("done", "gpu-7", { nodeSelector: { spare: "x" }, status: { phase: "Succeeded" } });
  await becomes(() => listOn("gpu-7"), "hpc=true,rack");

  await succeeds(async () => {
    const { code, stderr } = await tryLabel("gpu-7", "hpc-");
    assert.match(
      stderr,
      /^Warning: .*pods on gpu-7 require the label hpc=true\..* the next kubelet start kills .*restock preflight gpu-7/,
    );
    assert.equal(code, 0);
  });
  assert.deepEqual(outcome(await tryLabel("gpu-7", "spare-", "logs=off", "new=1", "rack=5")), SILENT);
  assert.deepEqual(await answerTo("gpu-7", { labels: { hpc: "false" } }), [200, "hpc=true"]);
  assert.deepEqual(await answerTo("gpu-7", { labels: { rack: null } }), [200, "rack=4"]);
  assert.deepEqual(await answerTo("gpu-7", { labels: { "kubernetes.io/os": null } }), [200, undefined]);
  assert.match((await answerTo("gpu-7", { labels: null }))[1], /^(hpc=true, rack=4|rack=4, hpc=true)$/);
});

test("1,000 short pods with the same selectors cause one node write", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("busy", { labels: { pool: "busy", hpc: "true" } });
  await fleet.addPolicy("busy");
  await fleet.conditionBecomes("busy", "KubeletRestartSafe", "True");
  const writes = () => cluster.writesTo("busy").filter(({ code }) => code === 200).length;
  await fleet.settle();
  const before = writes();
  // Between two batches no pod needs the label.
  for (let batch = 0; batch < 200; batch++) {
    const names = [0, 1, 2, 3, 4].map((index) => `short-${batch}-${index}`);
    await Promise.all(names.map((name) => fleet.addPod(name, "busy", { nodeSelector: { hpc: "true" } })));
    await Promise.all(names.map(fleet.deletePod));
  }
  await fleet.settle();
  assert.deepEqual([await listOn("busy"), writes() - before], ["hpc=true", 1]);
});

test("Deny refuses a person and says how to go ahead, but only warns a kubelet or a service account", async () => {
  await installChart(cluster, { ...CHART_VALUES, "labelGuard.action": "Deny" });
  const annotations = { "restock.dev/labels-in-use": "hpc=true" };
  await fleet.addNode("strict", { labels: { hpc: "true", spare: "x" }, annotations });
  const removal = { labels: { hpc: null } };
  await becomes(() => answerTo("strict", removal), [403, undefined]);

  const account = { "impersonate-user": "system:serviceaccount:default:restock" };
  assert.deepEqual(await answerTo("strict", removal, { headers: account }), [200, "hpc=true"]);
  assert.deepEqual(await answerTo("strict", removal, asKubeletOf("strict")), [200, "hpc=true"]);
  assert.deepEqual(await answerTo("strict", { labels: { spare: null } }), [200, undefined]);
  const pausing = { ...removal, annotations: { "restock.dev/paused": "true" } };
  assert.deepEqual(await answerTo("strict", pausing), [200, undefined]);
  assert.equal((await answerTo("strict", { ...removal, annotations: null }))[0], 403);

  const { code, stderr } = await label("strict", "hpc=false");
  assert.match(stderr, /Forbidden.*require the label hpc=true/);
  assert.equal(code, 1);
  const [pause, resume] = [...stderr.matchAll(/"kubectl (.*?)"/g)].map(([, command]) => command.split(" "));
  await cluster.mustKubectl(pause);
  assert.deepEqual(outcome(await label("strict", "hpc=false")), SILENT);
  await cluster.mustKubectl(resume);
  // No controller runs, so the list is as it was.
  assert.deepEqual(await answerTo("strict", { labels: { hpc: "true" } }), [200, undefined]);

  for (const odd of ["", "=", '"],{', "spare=y,\u0000é\n", ",".repeat(200_000)]) {
    await fleet.annotate("strict", { "restock.dev/labels-in-use": odd });
    assert.deepEqual(await answerTo("strict", { labels: null }), [200, undefined], odd.slice(0, 20));
  }
});

test("check says what each guard does, and finds one that is not as the chart's values ask", async () => {
  const detailsOf = async () => {
    const { checks } = JSON.parse((await restock(cluster.kubeconfig, ["check", "-o", "json"])).stdout);
    const guards = checks.filter(({ name }) => name.endsWith("guard"));
    return guards.map(({ ok, message }) => `${ok ? "ok" : "failed"}: ${message}`).join("\n");
  };
  const hasGuard = offers("MutatingAdmissionPolicy");
  assert.match(
    await detailsOf(),
    hasGuard
      ? /^ok: .*and gate new nodes\nok: it denies.*dry run/
      : /^failed: .*new nodes are not gated\nok: it denies.*dry run/,
  );
  await api.patch(
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/restock-deny-labels-in-use",
    { spec: { validationActions: ["Audit"] } },
  );
  await api.patch("/apis/apps/v1/namespaces/default/deployments/restock", {
    metadata: { annotations: { "restock.dev/gate-new-nodes": "false" } },
  });
  assert.match(
    await detailsOf(),
    hasGuard
      ? /^failed: .*does not match the value of guard.gateNewNodes\nfailed: .*not bound to Deny/
      : /^ok: off.*\nfailed/,
  );
});

test("check proves each of the guard's policies by a dry run, once it has something to try it on", GUARD, async () => {
  // The test before this one edited the release's objects.
  await installChart(cluster, CHART_VALUES, "--force-conflicts");
  const proofs = async () => {
    const { checks } = JSON.parse((await restock(cluster.kubeconfig, ["check", "-o", "json"])).stdout);
    return checks
      .filter(({ name }) => /^guard-|^label-guard/.test(name))
      .map(({ result, message }) => `${result}: ${message}`);
  };
  assert.deepEqual(
    (await proofs()).slice(0, 3).map((row) => row.split(":")[0]),
    ["unproved", "unproved", "unproved"],
  );

  const annotations = { "restock.dev/advertised": DONGLE, "restock.dev/plugins": GPU };
  const resources = { [DONGLE]: 4, [GPU]: 2 };
  await fleet.addNode("proof-1", { annotations: { ...annotations, "restock.dev/paused": "true" }, resources });
  await fleet.addNode("proof-2", { annotations, resources });
  // The first adds nothing for these nodes' kubelets, no kubelet may set the second's label, and the third has no node.
  await addConfirmedPolicy(api, "proof-0", { devicePlugins: [{ name: GPU }] });
  await api.patch(`${POLICIES}/proof-0/status`, { status: { servedByDra: [GPU] } });
  const restricted = { matchLabels: { "node-restriction.kubernetes.io/pool": "gpu" } };
  await addConfirmedPolicy(api, "proof-1", { ...GATED_GPUS, nodeSelector: restricted });
  const matchExpressions = [
    { key: "size", operator: "In", values: ["s", "m"] },
    { key: "size", operator: "NotIn", values: ["s"] },
    { key: "rack", operator: "Exists" },
    { key: "spot", operator: "DoesNotExist" },
  ];
  await addConfirmedPolicy(api, "proof-2", { ...GATED_GPUS, nodeSelector: { matchExpressions } });
  await policiesAreKnown();

  const before = await api.list(NODES);
  await becomes(proofs, [
    `ok: a dry run shows that it would keep ${DONGLE} on proof-2 when the kubelet writes 0`,
    `ok: a dry run shows that it would set ${GPU} to 0 when proof-2 reboots`,
    `ok: a dry run shows that it would add ${GPU} at 0 and the taint ${GATE} to a new Node of the policy proof-2`,
    "ok: it warns of a change to a label that running pods require, as a dry run on busy shows",
  ]);
  assert.deepEqual(await api.list(NODES), before);

  await api.patch("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/restock-warn-labels-in-use", {
    spec: { validations: [{ expression: "true" }] },
  });
  await becomes(
    async () => (await proofs())[3],
    "failed: in a dry run, it did not warn of the removal of hpc from busy",
  );
  for (const name of ["proof-1", "proof-2"]) await fleet.deleteNode(name);
  for (const name of ["proof-0", "proof-1", "proof-2"]) await fleet.deletePolicy(name);
});

test("a new Node gets zeroes and a taint from each live policy that selects it, and from no other", GUARD, async () => {
  const OTHER = "restock.dev/other";
  await addConfirmedPolicy(api, "one", GATED_GPUS);
  await addConfirmedPolicy(api, "dry", { ...GATED_GPUS, dryRun: true });
  await addConfirmedPolicy(api, "ungated", {
    devicePlugins: [{ name: GPU }],
    advertise: [{ name: DONGLE, quantity: 1 }],
  });
  await fleet.addPolicy("unconfirmed", { devicePlugins: [{ name: GPU }, { name: "example.com/*" }] });
  await addConfirmedPolicy(api, "moved", { devicePlugins: [{ name: GPU }] });
  await fleet.editPolicy("moved", { devicePlugins: null, advertise: [{ name: GPU, quantity: 1 }] });
  for (const name of ["shared-1", "shared-2"])
    await addConfirmedPolicy(api, name, { ...GATED_GPUS, ...inPool("shared") });
  await addConfirmedPolicy(api, "shared-3", {
    ...inPool("shared"),
    devicePlugins: [{ name: DONGLE }],
    gate: { taintKey: OTHER },
  });
  await policiesAreKnown();

  const ZERO = `${GPU} 0/0`;
  const taint = (effect) => ({ taints: [{ key: GATE, effect }] });
  for (const [name, options, expected] of [
    ["one", {}, [ZERO, OWN_TAINT]],
    ["one", taint("NoSchedule"), [ZERO, `${GATE}=:NoSchedule`]],
    ["one", taint("NoExecute"), [ZERO, `${GATE}=:NoExecute`, OWN_TAINT]],
    ["one", { resources: { [GPU]: 2 } }, [`${GPU} 2/2`, OWN_TAINT]],
    ["one", { annotations: { "restock.dev/paused": "true" } }, []],
    ["one", { labels: {} }, []],
    ["dry", {}, []],
    ["ungated", {}, [ZERO]],
    ["unconfirmed", {}, []],
    ["moved", {}, []],
    ["shared", {}, [`${DONGLE} 0/0`, ZERO, OWN_TAINT, `${OTHER}=restock:NoSchedule`]],
  ]) {
    assert.deepEqual((await registered(name, options)).sort(), expected.sort(), JSON.stringify([name, options]));
  }
  assert.deepEqual(footprint(await tryRegistering(api, { metadata: nodeObject("one").metadata })), [OWN_TAINT]);
  assert.deepEqual(footprint(await api.create(`${NODES}?dryRun=All`, nodeObject("one"))), []);
});

test("a new Node gets a zero for a name that DRA serves too, but only from kubelet 1.36", GUARD, async () => {
  await addConfirmedPolicy(api, "dra", { devicePlugins: [{ name: GPU }] });
  await api.patch(`${POLICIES}/dra/status`, { status: { servedByDra: [GPU] } });
  await policiesAreKnown();
  for (const [kubeletVersion, expected] of [
    ["v1.34.3", "absent"],
    ["v1.35.6+k3s1", "absent"],
    ["", "absent"],
    ["v1.36.0", "0/0"],
    ["v1.40.1-eks-1", "0/0"],
  ]) {
    const node = nodeObject("dra");
    node.status.nodeInfo.kubeletVersion = kubeletVersion;
    assert.equal(valueIn(await tryRegistering(api, node), GPU), expected, kubeletVersion);
  }
  await fleet.deletePolicy("dra");
});

test("neither guard zeroes a name that the kubelet reports by itself, or any on a virtual kubelet", GUARD, async () => {
  const names = [GPU, ...KUBELETS_OWN_NAMES];
  await addConfirmedPolicy(api, "own", { devicePlugins: names.map((name) => ({ name })) });
  await policiesAreKnown();
  const zeroesIn = (node) => names.filter((name) => valueIn(node, name) === "0/0");
  const virtual = [
    ...Object.entries(VIRTUAL_KUBELET_LABELS).map(([key, value]) => ({ labels: { pool: "own", [key]: value } })),
    { taints: [{ key: VIRTUAL_KUBELET_TAINT, value: "azure", effect: "NoSchedule" }] },
  ];
  for (const options of [{ labels: { pool: "own", type: "metal" } }, ...virtual]) {
    const expected = virtual.includes(options) ? [] : [GPU];
    const why = JSON.stringify(options);
    assert.deepEqual(zeroesIn(await tryRegistering(api, nodeObject("own", options))), expected, why);

    await fleet.addNode("own", {
      ...options,
      annotations: { "restock.dev/plugins": names.join() },
      resources: Object.fromEntries(names.map((name) => [name, 2])),
    });
    const boot = { status: { nodeInfo: { bootID: "next" } } };
    assert.deepEqual(
      zeroesIn(await api.strategicPatch(`${NODES}/own/status`, boot, asKubeletOf("own"))),
      expected,
      why,
    );
    await fleet.deleteNode("own");
  }
  await fleet.deletePolicy("own");
});

test("the guard notes when it stripped, and strips a kubelet's report that has no heartbeat too", GUARD, async () => {
  await fleet.addNode("noted", { annotations: { "restock.dev/plugins": GPU }, resources: { [GPU]: 2 } });
  const boot = async (status) => {
    const patch = { status: { nodeInfo: { bootID: "next" }, ...status } };
    const node = await api.strategicPatch(`${NODES}/noted/status?dryRun=All`, patch, asKubeletOf("noted"));
    return [valueIn(node, GPU), node.metadata.annotations["restock.dev/stripped-at-boot"]];
  };
  const conditions = [{ type: "Ready", lastHeartbeatTime: "2026-06-01T12:00:00Z" }];
  assert.deepEqual(await boot({ conditions }), ["0/0", "next/2026-06-01T12:00:00Z"]);
  assert.deepEqual(await boot({}), ["0/0", undefined]);
  await fleet.deleteNode("noted");
});

test("restock takes over what the guard wrote, and lifts its taint also once the policy has gone", GUARD, async (t) => {
  await addConfirmedPolicy(api, "gone", GATED_GPUS);
  await policiesAreKnown();
  for (const name of ["one", "gone"]) await register(name);
  await fleet.deletePolicy("gone");
  assert.deepEqual(footprint(await fleet.node("gone")), [`${GPU} 0/0`, OWN_TAINT]);

  await operatorFor(t, cluster);
  await becomes(() => fleet.gated("gone"), false);
  const { problems } = await fleet.statusOf("one", ({ waitingNodes }) => waitingNodes === 1);
  assert.deepEqual(
    problems.map(({ reason }) => reason),
    ["ResourceMissing"],
  );
  const node = await fleet.node("one");
  assert.deepEqual(footprint(node), [`${GPU} 0/0`, OWN_TAINT]);
  assert.equal(node.metadata.annotations["restock.dev/plugins"], GPU);

  await api.strategicPatch(`${NODES}/one/status`, { status: values({ [GPU]: 2 }) }, asKubeletOf("one"));
  await becomes(async () => footprint(await fleet.node("one")), [`${GPU} 2/2`]);
  await fleet.statusOf("one", ({ readyNodes, problems }) => readyNodes === 1 && problems.length === 0);
});

test("with 200 policies, the guard selects the nodes that the controller selects", GUARD, async () => {
  const key = fc.constantFrom("a", "example.com/b", "constructor");
  const value = fc.constantFrom("1", "x", "");
  const labels = fc.dictionary(key, value, { noNullPrototype: true });
  const requirement = fc.oneof(
    fc.record({
      key,
      operator: fc.constantFrom("In", "NotIn"),
      values: fc.array(value, { minLength: 1, maxLength: 2 }),
    }),
    fc.record({ key, operator: fc.constantFrom("Exists", "DoesNotExist") }),
  );
  const selector = fc
    .record({ matchLabels: labels, matchExpressions: fc.array(requirement, { maxLength: 2 }) }, { requiredKeys: [] })
    .filter(
      ({ matchLabels = {}, matchExpressions = [] }) => Object.keys(matchLabels).length + matchExpressions.length > 0,
    );
  const seed = Number(process.env.SEED ?? 1);

  await api.delete(POLICIES);
  const specs = fc
    .sample(selector, { seed, numRuns: 200 })
    .map((nodeSelector, index) => ({ nodeSelector, gate: { taintKey: `restock.dev/p${index}` } }));
  await Promise.all(specs.map((spec, index) => fleet.addPolicy(`p${index}`, spec)));
  await policiesAreKnown();
  const policies = (await api.list(POLICIES)).map(parsePolicy);
  const operators = specs
    .flatMap(({ nodeSelector }) => nodeSelector.matchExpressions ?? [])
    .map(({ operator }) => operator);
  const { spec } = readCrd().spec.versions[0].schema.openAPIV3Schema.properties;
  assert.deepEqual(
    new Set(operators),
    new Set(spec.properties.nodeSelector.properties.matchExpressions.items.properties.operator.enum),
  );

  const property = fc.asyncProperty(labels, async (labels) => {
    const node = nodeObject("any", { labels });
    const expected = policies.filter((policy) => selects(policy, slimNode(node)));
    assert.ok(expected.length > 0 && expected.length < policies.length);
    assert.deepEqual(
      footprint(await tryRegistering(api, node)).sort(),
      expected.map(({ name }) => `restock.dev/${name}=restock:NoSchedule`).sort(),
    );
  });
  await fc.assert(property, { seed, numRuns: 25, examples: [[{}]] });
  await api.delete(POLICIES);
});

test("a broken policy adds nothing, and keeps neither the node nor another policy out", GUARD, async (t) => {
  const { spec } = readCrd();
  for (const part of ["spec", "status"])
    spec.versions[0].schema.openAPIV3Schema.properties[part] = {
      type: "object",
      "x-kubernetes-preserve-unknown-fields": true,
    };
  await api.patch(CRD, { spec });
  const add = (name, more) => addConfirmedPolicy(api, name, { ...inPool("lax"), ...more });
  await succeeds(() => add("no-selector", { ...GATED_GPUS, nodeSelector: undefined }));
  const requiringOnly = (rule) => ({ ...GATED_GPUS, nodeSelector: { matchExpressions: [rule] } });
  const broken = [
    { ...GATED_GPUS, nodeSelector: {} },
    { ...GATED_GPUS, nodeSelector: { matchLabels: 7 } },
    { ...GATED_GPUS, dryRun: "yes" },
    requiringOnly({ key: "x", operator: "Gt", values: ["1"] }),
    requiringOnly({ key: "x", operator: "NotIn", values: [] }),
    { devicePlugins: ["hugepages-2Mi", "kubernetes.io/x", "a/b/c", "example.com/*", 7].map((name) => ({ name })) },
    ...["node.kubernetes.io/unschedulable", "restock.dev/not valid", "restock.dev/", 7].map((taintKey) => ({
      gate: { taintKey },
    })),
    { gate: 7 },
  ];
  for (const [index, each] of broken.entries()) await add(`broken-${index}`, each);
  await api.create(POLICIES, { ...policyObject("garbage"), spec: { gate: {}, devicePlugins: 7 } });
  await add("sound", { devicePlugins: [{ name: DONGLE }] });
  await policiesAreKnown();
  assert.deepEqual(await registered("lax"), [`${DONGLE} 0/0`]);

  // Only the controller can tell that this one is broken.
  await add("newer", { ...GATED_GPUS, fieldOfALaterRelease: true });
  await operatorFor(t, cluster);
  await fleet.problemOf("newer", "InvalidPolicy");
  await policiesAreKnown();
  assert.deepEqual(await registered("lax"), [`${DONGLE} 0/0`]);
});

test("a node registers after the CRD is deleted", GUARD, async () => {
  await api.delete(CRD);
  await eventually(async () => (await api.list(CRDS)).length === 0);
  await becomes(() => registered("lax"), []);
});
