// The chart and `check` under other platforms' rules. Those cannot run here, so each rule is an admission policy or a
// setting of this API server.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { test } from "node:test";
import { NODES } from "../../harness/api.ts";
import { addConfirmedPolicy, installChart } from "../../harness/guard.ts";
import { CHART, mustHelm, tryHelm } from "../../harness/helm.ts";
import { lane, needs, offers } from "../../harness/lanes.ts";
import { DONGLE, daemonSetObject, GATE, GPU } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { must, scratchFolder } from "../../harness/processes.ts";
import { helm, kubernetes } from "../../harness/tools.ts";
import { becomes, succeeds } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const ADMISSION = "admissionregistration.k8s.io";
const DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments";
const ACCOUNT = "system:serviceaccount:default:restock";
const AUTOSCALER_KEY = "startup-taint.cluster-autoscaler.kubernetes.io/restock";
const GUARD = needs("MutatingAdmissionPolicy");

/** As on GKE, the system's priority classes need a quota, which only kube-system has. */
const admissionConfig = join(scratchFolder(), "admission.json");
const systemClasses = {
  scopeName: "PriorityClass",
  operator: "In",
  values: ["system-node-critical", "system-cluster-critical"],
};
const apiVersion = "apiserver.config.k8s.io/v1";
const configuration = {
  apiVersion,
  kind: "ResourceQuotaConfiguration",
  limitedResources: [{ resource: "pods", matchScopes: [systemClasses] }],
};
writeFileSync(
  admissionConfig,
  JSON.stringify({ apiVersion, kind: "AdmissionConfiguration", plugins: [{ name: "ResourceQuota", configuration }] }),
);

/** The guard's feature gate stays off throughout. Only its API comes and goes. */
function flagsWith({ guardApi }) {
  const apis = lane.atLeast("1.36")
    ? ["v1/mutatingadmissionpolicies", "v1/mutatingadmissionpolicybindings"]
    : ["v1beta1"];
  const guard = [
    "--feature-gates=MutatingAdmissionPolicy=false",
    ...apis.map((api) => `--runtime-config=${ADMISSION}/${api}=${guardApi}`),
  ];
  return [`--admission-control-config-file=${admissionConfig}`, ...(offers("MutatingAdmissionPolicy") ? guard : [])];
}
const flags = flagsWith({ guardApi: false });
const { cluster, api, fleet } = await testCluster({ flags });
const restartWith = (settings) => cluster.restartServer(async () => flags.splice(0, Infinity, ...flagsWith(settings)));

await installChart(cluster, { logLevel: "debug" });
await fleet.addNode("gpu-1", {
  labels: { pool: "gpu" },
  annotations: {
    "restock.dev/advertised": DONGLE,
    "restock.dev/plugins": GPU,
    "restock.dev/labels-in-use": "pool=gpu",
  },
  resources: { [DONGLE]: 4, [GPU]: 2 },
});

/** The rows of `check` whose names begin so, each as one line. */
async function rowsOf(prefix, kubeconfig = cluster.kubeconfig) {
  const { stdout, stderr } = await restock(kubeconfig, ["check", "-n", "default", "-o", "json"]);
  assert.ok(stdout, stderr);
  const rows = JSON.parse(stdout).checks.filter(({ name }) => name.startsWith(prefix));
  for (const { ok, result } of rows) assert.equal(ok, result !== "failed");
  return rows.map(({ result, message, cure }) => `${result}: ${message}${cure ? ` Fix: ${cure}` : ""}`).join("\n");
}
const rowsBecome = (prefix, expected, kubeconfig = undefined) =>
  succeeds(async () => assert.match(await rowsOf(prefix, kubeconfig), expected));

/** Denies what does not meet `expression`, until the test ends. */
async function enforce(t, name, [operation, resource], expression, message) {
  const resourceRules = [{ apiGroups: [""], apiVersions: ["v1"], operations: [operation], resources: [resource] }];
  const [policies, bindings] = ["policies", "policybindings"].map(
    (kind) => `/apis/${ADMISSION}/v1/validatingadmission${kind}`,
  );
  await api.create(policies, {
    metadata: { name },
    spec: { matchConstraints: { resourceRules }, validations: [{ expression, message }] },
  });
  await api.create(bindings, { metadata: { name }, spec: { policyName: name, validationActions: ["Deny"] } });
  t.after(() => api.delete(`${bindings}/${name}`));
}

/** The pod that the chart's Deployment would make, with `changes` to its spec. */
async function tryPod(changes = {}) {
  const { spec } = (await api.get(`${DEPLOYMENTS}/restock`)).spec.template;
  return api.create("/api/v1/namespaces/default/pods?dryRun=All", {
    metadata: { name: "restock" },
    spec: { ...spec, ...changes },
  });
}

test("the default pod meets OpenShift's restricted-v2, which assigns the user itself", async (t) => {
  const inRange = (id) => `${id}.orValue(1000680000) >= 1000680000 && ${id}.orValue(1000680000) < 1000690000`;
  const rules = [
    inRange("object.spec.securityContext.?runAsUser"),
    inRange("object.spec.securityContext.?fsGroup"),
    "!has(object.spec.securityContext.seLinuxOptions)",
    "object.spec.securityContext.?seccompProfile.?type.orValue('RuntimeDefault') == 'RuntimeDefault'",
    ...["hostNetwork", "hostPID", "hostIPC"].map((field) => `!object.spec.?${field}.orValue(false)`),
    "object.spec.?volumes.orValue([]).all(volume, !has(volume.hostPath))",
    `object.spec.containers.all(each, ${[
      inRange("each.securityContext.?runAsUser"),
      "!each.securityContext.?privileged.orValue(false)",
      "!each.securityContext.?allowPrivilegeEscalation.orValue(false)",
      "each.securityContext.?capabilities.?add.orValue([]).all(name, name == 'NET_BIND_SERVICE')",
      "each.ports.all(port, !has(port.hostPort))",
    ].join(" && ")})`,
  ];
  await enforce(t, "restricted-v2", ["CREATE", "pods"], rules.join(" && "), "outside restricted-v2");
  await succeeds(() => assert.rejects(tryPod({ securityContext: { runAsUser: 65532 } }), /outside restricted-v2/));
  assert.equal((await tryPod()).spec.securityContext.runAsNonRoot, true);
});

test("the default pod has the highest priority that needs no quota on GKE, and preempts no pod", async () => {
  await assert.rejects(
    tryPod({ priorityClassName: "system-cluster-critical" }),
    /insufficient quota to match these scopes/,
  );
  const { spec } = await succeeds(() => tryPod());
  assert.deepEqual([spec.priority, spec.preemptionPolicy], [1_000_000_000, "Never"]);
});

test("restock's requests do not queue with those of other service accounts", async () => {
  const levels = await api.list("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations");
  async function levelOf(account, path) {
    const { status } = await api.create(`/api/v1/namespaces/default/serviceaccounts/${account}/token`, { spec: {} });
    const { headers } = (await api.open("GET", path, undefined, { as: status.token })).resume();
    return levels.find(({ metadata }) => metadata.uid === headers["x-kubernetes-pf-prioritylevel-uid"]).metadata.name;
  }
  const lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/restock";
  await becomes(
    () => Promise.all([levelOf("restock", NODES), levelOf("restock", lease), levelOf("default", NODES)]),
    ["workload-high", "workload-high", "workload-low"],
  );
});

test("check tries the taint as restock's account, which AKS's safeguards refuse though an administrator may", async (t) => {
  assert.match(await rowsOf("taints"), /^ok: .*can add restock.dev\/not-ready to gpu-1$/);
  const keys = (node) => `${node}.spec.?taints.orValue([]).map(taint, taint.key)`;
  const rule = `request.userInfo.username == 'admin' || ${keys("object")} == ${keys("oldObject")}`;
  await enforce(t, "node-edits", ["UPDATE", "nodes"], rule, "taint node pools instead");
  await rowsBecome("taints", /^warning: no policy has a gate yet.*taint node pools instead/);

  await addConfirmedPolicy(api, "gpu", { devicePlugins: [{ name: GPU }], gate: {} });
  await fleet.addNode("gpu-2", { labels: { pool: "gpu" }, taints: [{ key: GATE, effect: "NoSchedule" }] });
  assert.match(
    await rowsOf("taints"),
    new RegExp(`^failed: restock cannot remove ${GATE} from gpu-2;.*taint node pools instead Fix: exempt ${ACCOUNT} `),
  );
});

test("check stores nothing", async () => {
  const before = await api.list(NODES);
  await rowsBecome("taints", /^ok: .*can remove \S+ from gpu-2, and add \S+ to gpu-1$/);
  assert.deepEqual(await api.list(NODES), before);
});

test("check warns of a cluster-autoscaler that does not know a gate's key", async () => {
  assert.equal(await rowsOf("autoscaler"), "ok: no cluster-autoscaler was found");
  await api.create("/api/v1/namespaces/kube-system/configmaps", { metadata: { name: "cluster-autoscaler-status" } });
  assert.match(
    await rowsOf("autoscaler"),
    /^warning: .*outside the cluster.*restock.dev\/not-ready.*Fix: give the gate/,
  );

  const image = "registry.k8s.io/autoscaling/cluster-autoscaler:v1.34.0";
  const containers = {
    "a-unaware": { image, args: [`--status-taint=${GATE}`, `--startup-taint=${GATE}-yet`] },
    "b-by-key": { image, command: ["./cluster-autoscaler", `--startup-taint=${GATE}`] },
    "c-by-old-flag": {
      image: "example.com/mirror@sha256:0",
      command: ["/cluster-autoscaler"],
      args: ["--ignore-taint", GATE],
    },
    "d-by-prefix": { image, command: ["sh", "-c", "./cluster-autoscaler --startup-taint-prefix=restock.dev/"] },
    "e-another-program": { image: "example.com/cluster-autoscaler-operator:1" },
  };
  for (const [name, container] of Object.entries(containers))
    await api.create(DEPLOYMENTS, daemonSetObject(name, { containers: [{ name, ...container }] }));
  const [unaware, ...others] = (await rowsOf("autoscaler")).split("\n");
  assert.match(
    unaware,
    /^warning: .*default\/a-unaware does not know.*Fix: start it with --startup-taint=restock.dev\/not-ready;/,
  );
  assert.deepEqual(
    others,
    ["b-by-key", "c-by-old-flag", "d-by-prefix"].map(
      (name) => `ok: the cluster-autoscaler default/${name} knows every gate's taint`,
    ),
  );
  await fleet.editPolicy("gpu", { gate: { taintKey: AUTOSCALER_KEY } });
  assert.match(await rowsOf("autoscaler"), /^ok: no gate uses a taint key that/);
});

test("once the cluster gains the guard's API, check misses the guard unless it was turned off", GUARD, async () => {
  assert.match(await rowsOf("guard"), /^ok: off; the cluster has no Mutating/);
  await restartWith({ guardApi: true });
  assert.match(
    await rowsOf("guard"),
    /^failed: it is not installed, though the cluster can run it.*Fix: run helm upgrade/,
  );
  await installChart(cluster, { "guard.enabled": false });
  assert.equal(await rowsOf("guard"), "ok: off, because guard.enabled is false");
});

test("where the API is served and the feature gate is off, each of the guard's dry runs fails", GUARD, async () => {
  const notes = await installChart(cluster, { logLevel: "debug", "guard.enabled": true });
  assert.match(notes, /The guard, .* is installed.*restock check tests that/s);
  const [installed, ...proofs] = (await rowsOf("guard")).split("\n");
  assert.match(installed, /^ok: its admission policies are installed/);
  assert.equal(proofs.length, 3);
  for (const proof of proofs)
    assert.match(proof, /^failed: the API server does not run the guard.*Fix: turn on .*feature gate/);
});

test("check finds a release that holds a removed API version, even while a newer one is served", GUARD, async () => {
  const annotations = { "restock.dev/guard-api-version": `${ADMISSION}/v1alpha1` };
  await api.patch(`${DEPLOYMENTS}/restock`, { metadata: { annotations } });
  assert.match(await rowsOf("guard"), /^failed: .*Helm refuses/);
  await installChart(cluster, { logLevel: "debug", "guard.enabled": true }, "--force-conflicts");
});

test("check says what it could not prove to a user who may only read", async () => {
  await cluster.grant("limited", [
    { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list"] },
    { apiGroups: ["authorization.k8s.io"], resources: ["subjectaccessreviews"], verbs: ["create"] },
  ]);
  // The second may impersonate anybody, but its context says to act as the reader.
  for (const credentials of [{ token: cluster.tokens.limited }, { token: cluster.tokens.admin, as: "limited" }]) {
    await succeeds(async () => {
      const { stdout, stderr } = await restock(cluster.kubeconfigFor("limited", { credentials }), ["check"]);
      assert.match(stdout, new RegExp(`^taints +not proved +you may not impersonate ${ACCOUNT}$`, "m"));
      assert.match(stdout, /^label-guard +not proved +.*cannot patch resource "nodes"/m);
      if (!GUARD.skip)
        assert.match(stdout, /^guard-strip-on-boot +not proved +you may not impersonate system:node:gpu-1$/m);
      assert.match(stderr, new RegExp(`${GUARD.skip ? 2 : 5} could not be proved`));
    });
  }
});

test("once an upgrade has removed the guard's API, Helm is stuck, and check's fix frees it", GUARD, async () => {
  await restartWith({ guardApi: false });
  const upgrade = ["upgrade", "restock", CHART, "--reset-then-reuse-values", "--set=guard.enabled=false"];
  assert.match((await tryHelm(cluster, upgrade)).stderr, /current release manifest/);
  const { uid } = (await api.get(`${DEPLOYMENTS}/restock`)).metadata;

  const [, fix] = /^failed: .*Helm refuses.*as CHART: (.*)$/.exec(await rowsOf("guard"));
  const cwd = scratchFolder();
  const PATH = [helm(), kubernetes("kubectl")].map(dirname).join(":");
  await must("/bin/sh", ["-c", fix.replace("CHART", resolve(CHART))], {
    cwd,
    env: { PATH, HOME: cwd, KUBECONFIG: cluster.kubeconfig },
  });

  const { metadata, spec } = await api.get(`${DEPLOYMENTS}/restock`);
  assert.equal(metadata.uid, uid);
  assert.ok(spec.template.spec.containers[0].args.includes("--log-level=debug"));
  assert.match(await rowsOf("guard"), /^ok: off; the cluster has no Mutating/);
  await mustHelm(cluster, upgrade);
});
