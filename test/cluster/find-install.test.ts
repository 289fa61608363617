import assert from "node:assert/strict";
import { test } from "node:test";
import { CHART, mustHelm, set } from "../../harness/helm.ts";
import { DONGLE } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { eventually } from "../../harness/wait.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (...args) => restock(cluster.kubeconfig, args);
const install = (replicaCount) =>
  mustHelm(cluster, [
    "upgrade",
    "--install",
    "restock",
    CHART,
    "--namespace=restock",
    ...set({ replicaCount, "crds.enabled": false }),
  ]);

await api.create("/api/v1/namespaces", { metadata: { name: "restock" } });
await fleet.addNode("served");
await fleet.addPolicy("served", { advertise: [{ name: DONGLE, quantity: 4 }] });

async function assertRefused(kubeconfig, cause) {
  const before = await fleet.node("served");
  const { code, stderr } = await restock(kubeconfig, ["cleanup", "--yes"]);
  assert.match(stderr, cause);
  assert.deepEqual([code, await fleet.node("served")], [2, before]);
}

test("cleanup finds a controller in another namespace, by its Lease or its Deployment, and refuses before it writes", async (t) => {
  const operator = await operatorFor(t, cluster, { args: ["--leader-elect", "--leader-election-namespace=restock"] });
  await fleet.statusOf("served", ({ readyNodes }) => readyNodes === 1);
  await fleet.settle();
  await assertRefused(cluster.kubeconfig, /holds the lease in restock/);
  await operator.stop();
  await install(1);
  await assertRefused(cluster.kubeconfig, /the Deployment restock in restock has 1 replica/);
});

test("check finds the install", async () => {
  assert.match(
    (await admin("check")).stdout,
    /0 of 1 replicas of restock are available\n.*kubectl -n restock describe/,
  );
});

test("where it may not look, cleanup refuses and names the flag, with which it works", async () => {
  await install(0);
  await cluster.grant("limited", [
    {
      apiGroups: ["", "restock.dev"],
      resources: ["nodes", "nodes/status", "pods", "noderesourcepolicies"],
      verbs: ["get", "list", "patch"],
    },
    { apiGroups: ["coordination.k8s.io"], resources: ["leases"], verbs: ["get"] },
  ]);
  const limited = cluster.kubeconfigFor("limited");
  await assertRefused(limited, /give its namespace with -n/);
  await eventually(async () => (await restock(limited, ["cleanup", "--dry-run", "-n", "restock"])).code === 0);
});

test("cleanup --dry-run says what would go, and writes nothing", async () => {
  const before = await fleet.node("served");
  const { code, stdout } = await admin("cleanup", "--dry-run");
  assert.match(
    stdout,
    /^served: would remove example.com\/dongle \(4\/4\), restock.dev\/advertised, .*KubeletRestartSafe\n$/,
  );
  assert.deepEqual([code, await fleet.node("served")], [0, before]);
});
