// What takes a real kubelet is in test/kubelet/all-clear.test.ts.
import assert from "node:assert/strict";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { GPU } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { testCluster } from "../support/cluster.ts";

const { cluster, api, fleet } = await testCluster();
const admin = (...args) => restock(cluster.kubeconfig, args);

test("a fix that would cost other pods says which, and is not a command to paste", async () => {
  await fleet.addNode("zoned", { labels: { zone: "b" } });
  for (const [name, zone] of Object.entries({ one: "a", two: "b", three: "b" }))
    await fleet.addPod(name, "zoned", { nodeSelector: { zone } });
  const { stdout } = await admin("preflight", "zoned");
  assert.match(
    stdout,
    /# default\/one on zoned: move the pod first; the label edit zone=a would cost default\/three, default\/two/,
  );
  assert.doesNotMatch(stdout, /kubectl/);
});

test("a pod that requests a DeviceClass by its implicit name is safe", async () => {
  await fleet.addNode("classy");
  await fleet.addPod("classy", "classy", { requests: { "deviceclass.resource.kubernetes.io/gpu": 1 } });
  assert.equal((await admin("preflight", "classy", "--strict")).code, 0);
});

test("a kubelet newer than the rules is named as unchecked", async () => {
  await fleet.addNode("future");
  await fleet.kubeletWrites("future", { nodeInfo: { kubeletVersion: "v1.99.0" } });
  assert.match(
    JSON.parse((await admin("preflight", "future", "-o", "json")).stdout).unchecked.at(-1),
    /kubelet v1.99.0/,
  );
});

test("a crash loop costs the node one write", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("looping", { resources: { [GPU]: 1 } });
  await fleet.kubeletWrites("looping", { nodeInfo: { kubeletVersion: "v1.36.0" } });
  await fleet.addPolicy("looping", { devicePlugins: [{ name: GPU }] });
  await fleet.addPod("looper", "looping", { requests: { [GPU]: 1 } });
  await fleet.settle();
  const before = cluster.writesTo("looping").length;
  for (let restartCount = 0; restartCount < 3; restartCount++) {
    const run = { startedAt: new Date().toISOString() };
    for (const state of [{ running: run }, { terminated: { ...run, exitCode: 1 } }]) {
      await api.patch(`${PODS}/looper/status`, {
        status: { containerStatuses: [{ name: "main", restartCount, state }] },
      });
      await fleet.settle();
    }
  }
  assert.equal((await fleet.condition("looping", "KubeletRestartSafe")).reason, "PodsMayBeAtRisk");
  assert.equal(cluster.writesTo("looping").length - before, 1);
});
