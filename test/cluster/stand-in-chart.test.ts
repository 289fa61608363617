import assert from "node:assert/strict";
import { test } from "node:test";
import { NODES } from "../../harness/api.ts";
import { CHART, mustHelm, render, set } from "../../harness/helm.ts";
import { STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { GPU, values } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false });
const standIn = { resources: [GPU] };
const NAMESPACE = "/api/v1/namespaces/restock";
await mustHelm(cluster, [
  "install",
  "restock",
  CHART,
  "--namespace=restock",
  "--create-namespace",
  ...set({ standIn }),
]);

test("with no resources the chart renders nothing of the stand-in, and it refuses a name that the program would", async () => {
  assert.doesNotMatch(JSON.stringify((await render()).objects.map(({ metadata }) => metadata.name)), /stand-in/);
  for (const name of ["gpu", "kubernetes.io/gpu", STAND_IN, "a.io/$(HOME)", "a.io/*x"])
    await assert.rejects(render({ standIn: { resources: [name] } }), /standIn.resources/);
});

test("its pod has no privilege and no host namespace, tolerates every taint, and is not taken for the controller's", async () => {
  const { the } = await render({ standIn });
  const { metadata, spec } = the("DaemonSet").spec.template;
  assert.doesNotMatch(JSON.stringify(spec), /"privileged"|"host(Network|PID|IPC)"|"add"/);
  assert.deepEqual(
    [spec.containers[0].securityContext.capabilities, spec.tolerations],
    [{ drop: ["ALL"] }, [{ operator: "Exists" }]],
  );
  for (const selector of [the("Service").spec.selector, the("PodDisruptionBudget").spec.selector.matchLabels])
    assert.ok(Object.entries(selector).some(([key, value]) => metadata.labels[key] !== value));
});

test("its account can write its own Node's report, and nothing else of any Node", async () => {
  for (const name of ["own", "other"]) await fleet.addNode(name, { annotations: { theirs: "kept" } });
  await fleet.someoneWrites("own", values({ [GPU]: 1 }));
  const { spec } = (await api.get("/apis/apps/v1/namespaces/restock/daemonsets/restock-stand-in")).spec.template;
  const { metadata } = await api.create(`${NAMESPACE}/pods`, {
    metadata: { name: "own" },
    spec: { ...spec, nodeName: "own" },
  });
  const tokenFor = async (boundObjectRef) =>
    (await api.create(`${NAMESPACE}/serviceaccounts/restock-stand-in/token`, { spec: { boundObjectRef } })).status
      .token;
  const as = await tokenFor({ apiVersion: "v1", kind: "Pod", name: "own", uid: metadata.uid });
  const report = (more = {}) => ({ metadata: { annotations: { [STAND_IN]: "{}" }, ...more } });
  const refused = (path, body, token = as) =>
    assert.rejects(
      api.patch(`${NODES}/${path}?dryRun=All`, body, { as: token }),
      { status: 403 },
      JSON.stringify(body),
    );

  await succeeds(async () => {
    await api.patch(`${NODES}/own`, report(), { as });
    await refused("other", report());
  });
  await refused("own", report(), await tokenFor(undefined));
  await refused("own/status", { status: values({ [GPU]: 9 }) });
  for (const body of [
    { metadata: { annotations: { "restock.dev/paused": "true" } } },
    { metadata: { annotations: { theirs: null } } },
    { metadata: { annotations: null } },
    report({ labels: { pool: "other" } }),
    report({ labels: null }),
    report({ finalizers: ["a.io/b"] }),
    report({ ownerReferences: [{ apiVersion: "v1", kind: "Pod", name: "own", uid: metadata.uid }] }),
    report({ managedFields: [{}] }),
    { spec: { unschedulable: true } },
    { spec: { taints: null } },
  ])
    await refused("own", body);
  await api.patch(`${NODES}/own`, { metadata: { annotations: { [STAND_IN]: "{ }" } } }, { as });
});

test("check says if Pod Security refuses its pods, and its fix works", async () => {
  const verdict = async () =>
    JSON.parse((await restock(cluster.kubeconfig, ["check", "-n", "restock", "-o", "json"])).stdout).checks.find(
      ({ name }) => name === "stand-in",
    );
  await api.patch(NAMESPACE, { metadata: { labels: { "pod-security.kubernetes.io/enforce": "baseline" } } });
  const { result, message, cure } = await verdict();
  assert.deepEqual([result, /Pod Security refuses/.test(message)], ["failed", true]);
  await cluster.mustKubectl(cure.split(" ").slice(1));
  await succeeds(async () => assert.equal((await verdict()).ok, true));
});
