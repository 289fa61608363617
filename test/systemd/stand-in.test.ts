// The install of docs/reboots.md on a node with a real systemd. Each test goes on where the last one ended.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { fleetOf } from "../../harness/fleet.ts";
import { holdAdmission, kubeletProxyFor } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { startIsolatedCluster } from "../../harness/kubelet/machine.ts";
import { reportOn, STAND_IN } from "../../harness/kubelet/stand-in.ts";
import { container, podObject, valueIn } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { stepsOf } from "../../harness/pages.ts";
import { must, stopAll } from "../../harness/processes.ts";
import { SLOWLY, startEmulatedNode } from "../../harness/vm/node.ts";
import { deployPlugin } from "../../harness/vm/plugin.ts";
import { becomes, succeeds } from "../../harness/wait.ts";
import { withRoot } from "../support/kubelet/suite.ts";

const GPU = "nvidia.com/gpu";
const UNIT = "restock-stand-in.service";
const DROP_IN = `/etc/systemd/system/${UNIT}.d/test.conf`;

const commands = stepsOf("docs/reboots.md").flatMap(({ command, isQuoted }) => (command && !isQuoted ? command : []));
const [INSTALL, REMOVE] = [/^install |--print-unit|^systemctl enable/, /^systemctl disable/].map((pattern) =>
  commands.filter((command) => pattern.test(command)).join("\n"),
);

await withRoot(async () => {
  const { cluster } = await startIsolatedCluster({ controllers: "daemonset-controller", crd: false, audit: false });
  const { api } = cluster;
  const fleet = fleetOf(cluster);
  const proxy = await kubeletProxyFor({ after }, cluster);
  after(() => cluster.stop().then(stopAll));
  const [node] = await Promise.all([
    startEmulatedNode(cluster, proxy),
    must(process.execPath, ["--import=tsx", "scripts/binary.ts", cluster.folder]),
  ]);
  afterEach(async (t) => t.passed || t.diagnostic(await node.journal()));

  const report = (check = () => true) => reportOn({ fleet }, check, SLOWLY);
  const starts = async () => (await node.run("cat /opt/starts/log")).split("\n").filter(Boolean);
  const property = async (unit, name) => (await node.run(`systemctl show --value -p ${name} ${unit}`)).trim();

  /** What preflight says of the pod, and its exit code where a `possible` pod is accepted. */
  async function preflight() {
    const args = ["preflight", NODE, "--event=reboot", "--strict=false", "-o", "json"];
    const { code, stdout } = await restock(cluster.kubeconfig, args);
    const [{ certainty, message }] = JSON.parse(stdout).nodes[0].pods;
    return `${code} ${certainty}: ${message}`;
  }

  /** Boots the node, whose kubelet admits no pod before it has taken the stand-in's list. The pod must live through it. */
  async function assertKeptThroughBoot(t, count) {
    const { bootID } = (await fleet.node(NODE)).status.nodeInfo;
    const hasList = (seen) =>
      seen.status.nodeInfo.bootID !== bootID && [GPU, STAND_IN].every((name) => valueIn(seen, name) === "1/1");
    holdAdmission(t, api, proxy, hasList, { timeoutMs: 120_000 });
    await node.powerOn();
    const { outcome, kept, enabled } = await report((each) => each.bootID !== bootID);
    assert.deepEqual({ outcome, kept, enabled }, { outcome: "answered", kept: 1, enabled: true });
    await becomes(starts, Array(count).fill("device=yes"), SLOWLY);
    await fleet.valueBecomes(NODE, GPU, "2/2", SLOWLY);
    await fleet.valueBecomes(NODE, STAND_IN, "1/0", SLOWLY);
    assert.match(await preflight(), /^0 possible: .*at the last boot it kept 1 pod/);
  }

  test("once it is installed on a running node, preflight counts on it", async () => {
    await Promise.all([
      deployPlugin(cluster, node, GPU, 2),
      node.copy(join(cluster.folder, "restock"), "/root/restock"),
    ]);
    await fleet.valueBecomes(NODE, GPU, "2/2", SLOWLY);
    const script = "echo device=$TEST_DEVICE >> /starts/log; /bin/busybox sync; exec /bin/busybox sleep 86400";
    const more = { command: ["/bin/busybox", "sh", "-c", script], volumeMounts: [{ name: "s", mountPath: "/starts" }] };
    const volumes = [{ name: "s", hostPath: { path: "/opt/starts", type: "DirectoryOrCreate" } }];
    await api.create(
      PODS,
      podObject("holder", {
        nodeName: NODE,
        hostNetwork: true,
        volumes,
        containers: [container("main", { [GPU]: 1 }, more)],
      }),
    );
    await becomes(starts, ["device=yes"], SLOWLY);
    await becomes(async () => (await api.list(PODS)).map(({ status }) => status.phase), ["Running", "Running"], SLOWLY);
    assert.match(await preflight(), /^1 certain/);

    await node.run(`cd /root\n${INSTALL}`);
    await report();
    assert.match(await preflight(), /^0 possible: .*it has yet to see a boot/);
    assert.equal(await fleet.value(NODE, GPU), "2/2");
  });

  test("the pod lives through a reboot, and the kubelet starts only once the stand-in listens", async (t) => {
    await node.shutDown();
    await assertKeptThroughBoot(t, 2);
    const kubeletStart = await property("kubelet", "ExecMainStartTimestampMonotonic");
    const lines = (await node.run(`journalctl -b -u ${UNIT} -o json`))
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    const [ready] = (await node.run("date -r /run/restock-stand-in/ready +%s%6N")).split("\n");
    const bootedAt = lines[0].__REALTIME_TIMESTAMP - lines[0].__MONOTONIC_TIMESTAMP;
    const waitedMs = (Number(kubeletStart) - (Number(ready) - bootedAt)) / 1000;
    assert.ok(waitedMs > 0 && waitedMs < 15_000, `the kubelet started ${waitedMs} ms after the stand-in was ready`);
    assert.doesNotMatch(lines.map(({ MESSAGE }) => MESSAGE).join("\n"), /timed out|Failed|Unknown|ignoring/i);
  });

  test("it lives through a power cut, with a stand-in that is slow to start and a kubelet's folder that is mounted late", async (t) => {
    const [, program] = /^ExecStart=(.*)/m.exec(await node.run(`systemctl cat ${UNIT}`));
    await node.write(DROP_IN, `[Service]\nExecStart=\nExecStart=/bin/sh -c 'sleep 9; exec ${program}'\n`);
    // At the next boot, the kubelet's folder is moved to another disk, but mounted only once the stand-in listens.
    const mounts = {
      "move.service": [`Before=${UNIT}`, "mv /var/lib/kubelet /opt/kubelet; mkdir /var/lib/kubelet"],
      "mount.service": [`After=${UNIT}\nBefore=kubelet.service`, "mount --bind /opt/kubelet /var/lib/kubelet"],
    };
    for (const [name, [order, script]] of Object.entries(mounts)) {
      await node.write(
        `/etc/systemd/system/${name}`,
        `[Unit]\n${order}\n[Service]\nType=oneshot\nExecStart=/bin/sh -c '${script}'\n`,
      );
      await node.run(`ln -s ../${name} /etc/systemd/system/multi-user.target.wants/`);
    }
    await node.run("sync");
    await node.cutPower();
    await assertKeptThroughBoot(t, 3);
  });

  test("a restart of the unit keeps the boot's report, and its removal takes the cover away", async () => {
    await node.run(`rm ${DROP_IN}; systemctl daemon-reload; systemctl stop ${UNIT}`);
    assert.match(await preflight(), /^1 certain: .*its unit has been stopped/);
    await node.run(`systemctl start ${UNIT}`);
    await report(({ enabled }) => enabled);
    assert.match(await preflight(), /^0 possible: .*at the last boot it kept 1 pod/);

    await node.run(REMOVE);
    await report(({ enabled }) => !enabled);
    assert.match(await preflight(), /^1 certain: .*disabled or removed/);
    await becomes(() => property(UNIT, "MainPID"), "0", SLOWLY);
  });

  test("a stand-in that never listens holds the kubelet up for a while only, and is not killed for it", async () => {
    await node.write(DROP_IN, "[Service]\nExecStart=\nExecStart=/bin/sleep 1000\n");
    await node.run(`cd /root; systemctl stop ${UNIT} || true\n${INSTALL}`);
    await succeeds(async () =>
      assert.deepEqual([await property(UNIT, "SubState"), await property(UNIT, "Result")], ["running", "success"]),
    );
  });
});
