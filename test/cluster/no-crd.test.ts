// `recover` and `wait` on a cluster that has never seen restock.
import assert from "node:assert/strict";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { GPU, ownedBy } from "../../harness/objects.ts";
import { BUNDLE, NO_CONFIG, restock } from "../../harness/operator.ts";
import { run } from "../../harness/processes.ts";
import { proxyFor } from "../../harness/proxy.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster({ crd: false });
const admin = (...args) => restock(cluster.kubeconfig, args);
const REPLICA = ownedBy("ReplicaSet", "web");
const rejected = (reason) => ({ reason, message: "Pod was rejected: for some reason" });
const SHUT_DOWN = { reason: "Terminated", message: "Pod was terminated in response to imminent node shutdown." };

test("recover deletes what a kubelet refused or a shutdown ended, and says why it leaves each other Failed pod", async () => {
  const cases = {
    "unknown-reason": [rejected("SysctlForbidden"), /deleted +the kubelet refused it \(SysctlForbidden\)/],
    "known-reason": [{ reason: "OutOfcpu" }, /deleted +.* for lack of cpu/, { requests: { cpu: 1 } }],
    "under-pressure": [rejected("Evicted"), /deleted/, { metadata: ownedBy("DaemonSet", "agent") }],
    "shut-down": [SHUT_DOWN, /deleted +a shutdown of the node ended it/, { metadata: ownedBy("StatefulSet", "db") }],
    "too-late": [{ reason: "NodeShutdown" }, /deleted/, { metadata: ownedBy("ReplicationController", "old", "v1") }],
    adopted: [rejected("NodeAffinity"), /left .* may already have failed by themselves/, { restartPolicy: "Never" }],
    bare: [SHUT_DOWN, /left .* nothing is sure to replace it/, { metadata: {} }],
    job: [rejected("OutOfpods"), /left .* nothing is sure/, { metadata: ownedBy("Job", "j", "batch/v1") }],
    evicted: [{ reason: "Evicted", message: "The node was low on resource: memory." }, /left +it failed as Evicted/],
    exited: [{}, /left +its containers exited/, { restartPolicy: "Never" }],
    paused: [SHUT_DOWN, /left .* the node is paused/, {}, "paused"],
  };
  await fleet.addNode("littered");
  await fleet.addNode("paused", { annotations: { "restock.dev/paused": "true" } });
  for (const [name, [status, , spec, node = "littered"]] of Object.entries(cases))
    await fleet.addPod(name, node, { metadata: REPLICA, ...spec, status: { phase: "Failed", ...status } });
  await fleet.addPod("done", "littered", { metadata: REPLICA, status: { phase: "Succeeded" } });

  // Such a user is told "forbidden" about policies, though there is no CRD.
  await cluster.grant("limited", [
    { apiGroups: [""], resources: ["nodes", "pods"], verbs: ["get", "list", "delete"] },
    { apiGroups: ["events.k8s.io"], resources: ["events"], verbs: ["create"] },
  ]);
  const { code, stdout, stderr } = await restock(cluster.kubeconfigFor("limited"), ["recover", "--yes"]);
  assert.deepEqual([code, stderr], [1, ""]);
  const rows = new Map(stdout.split("\n").map((line) => [/default\/(\S+)/.exec(line)?.[1], line]));
  for (const [name, [, expected]] of Object.entries(cases)) assert.match(rows.get(name), expected);
  assert.equal(rows.has("done"), false);
  assert.deepEqual(
    (await api.list(PODS)).map(({ metadata }) => metadata.name),
    ["adopted", "bare", "done", "evicted", "exited", "job", "paused"],
  );
  assert.equal((await fleet.events("shut-down", "RefusedPodDeleted")).length, 1);

  for (const name of ["adopted", "bare", "job"]) await fleet.deletePod(name);
  const again = await admin("recover", "littered", "-o", "json");
  const { pods, otherFailedPods } = JSON.parse(again.stdout);
  assert.deepEqual([again.code, pods, otherFailedPods.map(({ name }) => name)], [0, [], ["evicted", "exited"]]);
});

test("wait outlasts an API server that is away, and says what it took a node to need", async (t) => {
  await fleet.addNode("back", { resources: { [GPU]: 2 } });
  const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
  await api.create(leases, { metadata: { name: "back" }, spec: { leaseDurationSeconds: 40 } });
  const proxy = await proxyFor(t, cluster, { token: cluster.tokens.admin });
  let reads = 0;
  proxy.decide = async ({ path }) => {
    if (!path.startsWith(leases)) return;
    if (++reads === 1) return "reset";
    await api.patch(`${leases}/back`, {
      spec: { renewTime: new Date(reads * 1000).toISOString().replace("Z", "000Z") },
    });
  };
  const { code, stdout, stderr } = await restock(cluster.kubeconfigFor("admin", { cluster: proxy.address }), [
    "wait",
    "node/back",
  ]);
  assert.deepEqual([code, stdout, reads], [0, `back is ready: ${GPU} 2/2\n`, 4]);
  assert.match(stderr, /^waiting for the API server.*the earlier count of \S+ is unknown/s);
});

test("wait exits 1 and says what is missing, shows that on a terminal, and exits 2 at once for a mistake", async () => {
  await fleet.addNode("silent");
  const line = `'${process.execPath}' '${BUNDLE}' --kubeconfig '${cluster.kubeconfig}' wait silent --timeout 3`;
  const [terminal, json, ...mistakes] = await Promise.all([
    run("script", ["-qec", line, "/dev/null"], { env: { ...NO_CONFIG, NO_COLOR: "1" } }),
    admin("wait", "reimaged", "--old-boot-id=old", "--timeout=1", "-o", "json"),
    admin("wait", "typo"),
    admin("wait", "silent", "--old-boot-id="),
    admin("wait", "silent", "back", "--old-boot-id=old"),
    restock(cluster.kubeconfigFor("limited"), ["wait", "silent"]),
  ]);
  const MISSING = "its kubelet may not be back: 0 of 2 Lease renewals seen";
  assert.ok(
    terminal.stdout.endsWith(`${MISSING}...\r\x1b[Ksilent is not ready after 3 s:\r\n  ${MISSING}\r\n`),
    terminal.stdout,
  );
  assert.deepEqual(JSON.parse(json.stdout).nodes[0].missing, ["there is no Node of that name"]);
  assert.deepEqual(
    [terminal, json, ...mistakes].map(({ code }) => code),
    [1, 1, 2, 2, 2, 2],
  );
  const causes = [
    /no node named "typo"/,
    /bootID from before/,
    /applies to one node, so name only one/,
    /missing permission to get leases/,
  ];
  for (const [index, cause] of causes.entries()) assert.match(mistakes[index].stderr, cause);
});
