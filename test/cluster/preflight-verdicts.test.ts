// What takes a real kubelet is in test/kubelet/false-all-clears.test.ts.
import assert from "node:assert/strict";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { GPU, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { eventually } from "../../harness/wait.ts";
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
    /# default\/one on zoned: move the pod first; changing the labels \(zone=a\) would kill default\/three, default\/two/,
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

const ASSUMED = /^This assumes that the kubelet comes back with the same version and configuration\.$/m;

test("of two pods of one second that do not both fit one must die, so preflight fails unless told to be lenient", async () => {
  await fleet.addNode("tight");
  await eventually(async () => {
    const names = ["first", "second"];
    const [a, b] = await Promise.all(names.map((name) => fleet.addPod(name, "tight", { requests: { cpu: 5 } })));
    if (a.metadata.creationTimestamp === b.metadata.creationTimestamp) return true;
    await Promise.all(names.map(fleet.deletePod));
    return false;
  });
  for (const [flags, passes] of [
    [[], false],
    [["--strict"], false],
    [["--strict=false"], true],
    [["--strict=false", "--strict=true"], false],
  ]) {
    const { code, stdout, stderr } = await admin("preflight", ...flags, "tight", "-o", "json");
    const [{ safe, verdict }] = JSON.parse(stdout).nodes;
    assert.deepEqual([code, safe, verdict, ASSUMED.test(stderr)], [passes ? 0 : 1, passes, "possible", passes]);
  }
  const { code, stderr } = await admin("preflight", "--strict=maybe", "tight");
  assert.deepEqual([code, /--strict=maybe/.test(stderr)], [2, true]);
});

test("a drained node passes for a reboot, and its DaemonSet's pod is listed", async () => {
  await fleet.addNode("drained", { resources: { [GPU]: 1 } });
  const owner = { controller: true, apiVersion: "apps/v1", kind: "DaemonSet", name: "exporter", uid: "exporter" };
  await fleet.addPod("exporter", "drained", { requests: { [GPU]: 1 }, metadata: { ownerReferences: [owner] } });
  const { code, stdout, stderr } = await admin("preflight", "drained", "--event=reboot");
  assert.equal(code, 0);
  assert.match(stdout, /default\/exporter +UnexpectedAdmissionError +possible/);
  assert.doesNotMatch(stdout, /kubectl drain/);
  assert.match(stderr, /^1 of 1 node safe for a reboot.*\nDaemonSet pods do not make a node unsafe.*: 1 listed/);
  assert.match(stderr, ASSUMED);
});

test("KubeletRestartSafe follows pressure and a label that flips, as preflight does", async (t) => {
  await operatorFor(t, cluster);
  await fleet.addNode("pressed", {
    resources: { [GPU]: 1 },
    labels: { pool: "pressed", "kubevirt.io/schedulable": "true" },
  });
  await fleet.addPolicy("pressed", { devicePlugins: [{ name: GPU }] });
  await fleet.addPod("trainer", "pressed", { requests: { [GPU]: 1 } });
  const bothSay = async (status, message) => {
    assert.match((await fleet.conditionBecomes("pressed", "KubeletRestartSafe", status)).message, message);
    assert.equal((await admin("preflight", "pressed")).code, status === "True" ? 0 : 1);
  };
  const setPressure = (status) => fleet.kubeletWrites("pressed", { conditions: [{ type: "DiskPressure", status }] });
  await bothSay("True", /no running pod/);
  await setPressure("True");
  await bothSay("Unknown", /default\/trainer \(Evicted\)/);
  await setPressure("False");
  await bothSay("True", /no running pod/);
  await fleet.addPod("vm", "pressed", { nodeSelector: { "kubevirt.io/schedulable": "true" } });
  await bothSay("Unknown", /default\/vm \(NodeAffinity\)/);
});

test("OpenShift's workload name outlasts a reboot, under what discover writes and under devicePlugins", async (t) => {
  const CORES = "management.workload.openshift.io/cores";
  await operatorFor(t, cluster);
  await fleet.addNode("openshift");
  await fleet.kubeletWrites("openshift", values({ [CORES]: 8, [GPU]: 2 }));
  const afterReboot = async () => {
    await fleet.pluginReports("openshift", { [GPU]: 2 });
    await fleet.settle();
    await fleet.reboot("openshift");
    await fleet.valueBecomes("openshift", GPU, "0/0");
    return fleet.value("openshift", CORES);
  };
  const discovered = await admin("discover", "-l", "pool=openshift");
  await fleet.label("openshift", { "kubernetes.io/os": "linux" });
  await cluster.mustKubectl(["apply", "-f", "-"], { input: discovered.stdout });
  assert.equal(await afterReboot(), "8/8");

  await fleet.addPolicy("openshift-by-hand", {
    nodeSelector: { matchLabels: { pool: "openshift" } },
    devicePlugins: [{ name: CORES }],
  });
  assert.equal((await fleet.problemOf("openshift-by-hand", "WrongWriter")).resource, CORES);
  assert.equal(await afterReboot(), "8/8");
  await cluster.mustKubectl(["delete", "noderesourcepolicies", "--all"]);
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
