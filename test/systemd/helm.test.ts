// The chart's stand-in on a node with a real systemd. Each test goes on where the last one ended.

import assert from "node:assert/strict";
import { createReadStream } from "node:fs";
import { after, afterEach, test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { fleetOf } from "../../harness/fleet.ts";
import { CHART, mustHelm } from "../../harness/helm.ts";
import { holdAdmission, kubeletProxyFor } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { startIsolatedCluster } from "../../harness/kubelet/machine.ts";
import { reportOn, STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { container, GPU, podObject, valueIn } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { stepsOf } from "../../harness/pages.ts";
import { stopAll } from "../../harness/processes.ts";
import { SLOWLY, startEmulatedNode } from "../../harness/vm/node.ts";
import { deployPlugin } from "../../harness/vm/plugin.ts";
import { becomes } from "../../harness/wait.ts";
import { buildImage, RESTOCK_IMAGE } from "../support/kubelet/image.ts";
import { withRoot } from "../support/kubelet/suite.ts";

const UNIT = "restock-stand-in-helm.service";
const PROGRAMS = "/var/lib/kubelet/pods/*/volumes/*/program";
const HOLDERS = ["bare", "set-0"];

await withRoot(async () => {
  const controllers = "daemonset,statefulset,deployment,serviceaccount,root-ca-cert-publisher,garbagecollector";
  const { cluster } = await startIsolatedCluster({ controllers, crd: false });
  const { api } = cluster;
  const fleet = fleetOf(cluster);
  const proxy = await kubeletProxyFor({ after }, cluster);
  after(() => cluster.stop().then(stopAll));
  const [node, { archive }] = await Promise.all([startEmulatedNode(cluster, proxy), buildImage(cluster.folder)]);
  afterEach(async (t) => t.passed || t.diagnostic(await node.journal()));

  // The emulator is too slow to run the controller too, so that runs beside it.
  const release = (resources, ...flags) =>
    mustHelm(cluster, [
      ...["upgrade", "--install", "restock", CHART, "--namespace=restock", "--create-namespace", "--timeout=300s"],
      `--set=replicaCount=0,image.repository=${RESTOCK_IMAGE.repository},image.tag=${RESTOCK_IMAGE.tag}`,
      `--set=standIn.resources={${resources}}`,
      ...flags,
    ]);
  const status = async () =>
    JSON.parse((await restock(cluster.kubeconfig, ["status", NODE, "-o", "json"])).stdout).nodes[0];
  const isProtected = async () => (await status()).protection.reboot;
  const starts = async () => (await node.run("cat /opt/starts/log")).split("\n").filter(Boolean);
  const uids = () => Promise.all(HOLDERS.map(async (name) => (await fleet.pod(name)).metadata.uid));
  const reportWrites = () => cluster.writesTo(NODE).filter(({ user }) => user.endsWith(":restock-stand-in")).length;

  /** Boots the node, whose kubelet admits no pod before it has taken the stand-in's list. Both pods must live through it. */
  async function assertKeptThroughBoot(t, boots) {
    const [{ bootID }, before, writes] = [(await fleet.node(NODE)).status.nodeInfo, await uids(), reportWrites()];
    const hasList = (seen) =>
      seen.status.nodeInfo.bootID !== bootID && valueIn(seen, GPU) === "2/2" && valueIn(seen, STAND_IN) === "1/1";
    holdAdmission(t, api, proxy, hasList, { timeoutMs: 120_000 });
    await node.powerOn();
    const { outcome, kept } = await reportOn({ fleet }, (each) => each.bootID !== bootID, SLOWLY);
    assert.deepEqual({ outcome, kept }, { outcome: "answered", kept: 2 });
    await becomes(starts, Array(2 + 2 * boots).fill("device=yes"), SLOWLY);
    await fleet.valueBecomes(NODE, GPU, "3/3", SLOWLY);
    await fleet.valueBecomes(NODE, STAND_IN, "1/0", SLOWLY);
    assert.deepEqual([await uids(), await isProtected(), reportWrites() - writes], [before, true, 1]);
  }

  test("one value protects a running node, and status says so only once it does", async () => {
    await Promise.all([
      deployPlugin(cluster, node, GPU, 3),
      node.run("ctr --namespace k8s.io images import -; sync", { input: createReadStream(archive) }),
    ]);
    await fleet.valueBecomes(NODE, GPU, "3/3", SLOWLY);
    const script =
      "echo device=$TEST_DEVICE >> /starts/log; /bin/busybox sync /starts/log; exec /bin/busybox sleep 86400";
    const more = { command: ["/bin/busybox", "sh", "-c", script], volumeMounts: [{ name: "s", mountPath: "/starts" }] };
    const bare = podObject("bare", {
      nodeName: NODE,
      hostNetwork: true,
      volumes: [{ name: "s", hostPath: { path: "/opt/starts", type: "DirectoryOrCreate" } }],
      containers: [container("main", { [GPU]: 1 }, more)],
    });
    const labels = { app: "set" };
    await api.create(PODS, bare);
    await api.create("/apis/apps/v1/namespaces/default/statefulsets", {
      metadata: { name: "set" },
      spec: {
        serviceName: "set",
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: bare.spec },
      },
    });
    await becomes(starts, ["device=yes", "device=yes"], SLOWLY);
    assert.equal(await isProtected(), false);
    await release([GPU], "--wait");
    assert.equal(await isProtected(), true);
  });

  test("a bare pod and a StatefulSet's live through a reboot, which costs one write", async (t) => {
    await node.shutDown();
    await assertKeptThroughBoot(t, 1);
    const { podUID } = await reportOn({ fleet });
    const memory = await node.run(
      `cd /sys/fs/cgroup/kubepods/*/pod${podUID}; cat memory.current; grep ^inactive_file memory.stat`,
    );
    const [used, idle] = memory.match(/\d+/g);
    t.diagnostic(`The pod's working set is ${Math.round((used - idle) / 2 ** 20)} MiB.`);
  });

  test("a new list reaches the next boot, even if that is a power cut", async (t) => {
    const resources = [GPU, "acme.io/*"];
    await release(resources, "--wait");
    await reportOn({ fleet }, (report) => report.resources.length === 2, SLOWLY);
    await node.cutPower();
    await assertKeptThroughBoot(t, 2);
    assert.match(await node.run(`systemctl show -p ExecStart ${UNIT}`), /--resource=acme.io\/\* .* status=0/);
    assert.equal((await node.run(`ls -d ${PROGRAMS} | wc -l`)).trim(), "1");
  });

  test("after a power cut in the middle of an install, the kubelet starts and the install ends", async () => {
    const { podUID, bootID } = await reportOn({ fleet });
    await release([GPU]);
    await node.run(`until ls ${PROGRAMS}/bin/node 2>/dev/null | grep -qv ${podUID}; do sleep 0.05; done`);
    await node.cutPower();
    assert.equal(await isProtected(), false);
    proxy.decide = () => undefined;
    await node.powerOn();
    const report = await reportOn({ fleet }, (each) => each.bootID !== bootID, SLOWLY);
    assert.deepEqual([report.resources, await isProtected()], [[GPU], true]);
  });

  test("after helm uninstall the program is gone, the unit is idle, and the node is neither protected nor waiting", async (t) => {
    await fleet.valueBecomes(NODE, GPU, "3/3", SLOWLY);
    await cluster.mustKubectl(["apply", "-f", "examples/all-plugins.yaml"]);
    await mustHelm(cluster, ["uninstall", "restock", "--namespace=restock"]);
    await becomes(async () => (await node.run(`ls -d ${PROGRAMS} 2>/dev/null | wc -l`)).trim(), "0", SLOWLY);
    await operatorFor(t, cluster);
    await fleet.conditionBecomes(NODE, "ExtendedResourcesReady", "True");
    assert.equal(await isProtected(), false);
    const started = await node.run(
      `systemctl daemon-reload; systemctl restart ${UNIT}; systemctl show -p ConditionResult ${UNIT}`,
    );
    assert.match(started, /ConditionResult=no/);

    const leftOver = async () =>
      (await node.run("shopt -s globstar dotglob nullglob; echo /etc/**/*restock*")).split(/\s+/).filter(Boolean);
    assert.deepEqual(await leftOver(), [
      `/etc/systemd/system/multi-user.target.wants/${UNIT}`,
      `/etc/systemd/system/${UNIT}`,
    ]);
    await node.run(stepsOf("docs/upgrade.md").find(({ command }) => command?.includes(UNIT)).command);
    assert.deepEqual(await leftOver(), []);
  });
});
