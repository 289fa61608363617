// Cases in which it would be easy to say safe or ready, and wrong.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { devicePlugin, startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce, admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { nextSecond } from "../../harness/kubelet/prediction.ts";
import { lane } from "../../harness/lanes.ts";
import { container, DONGLE, GPU, podObject, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const LISTS_DEVICES = lane.isOn("ResourceHealthStatus");
const ONE_GPU = { requests: { [GPU]: 1 } };
const PATIENTLY = { timeoutMs: 60_000, everyMs: 250 };

await withMachine({}, (machine) => {
  const { cluster, api, fleet } = machine;
  const admin = (...args) => restock(cluster.kubeconfig, args);
  const json = async (...args) => {
    const { code, stdout } = await admin(...args, NODE, "-o", "json");
    return { code, ...JSON.parse(stdout).nodes[0] };
  };
  const findings = ({ pods }) => pods.map(({ name, reason, certainty }) => `${name} ${reason} ${certainty}`).sort();

  async function gpuNode() {
    await machine.reset();
    await startDevicePlugin(GPU, 4);
    await fleet.valueBecomes(NODE, GPU, "4/4");
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }] });
  }

  test("a restart kills the pod whose init container had a device and the critical pods that lost their room, as preflight says", async () => {
    await gpuNode();
    const SLOT = "example.com/slot";
    await fleet.someoneWrites(NODE, values({ [DONGLE]: 2, [SLOT]: 2 }));
    await machine.runPod("plain", ONE_GPU);
    await machine.runPod("initialised", {
      initContainers: [container("init", { [GPU]: 1 }, { command: ["/bin/busybox", "true"] })],
    });
    await machine.runPod("lesser", { requests: { [SLOT]: 1 }, priorityClassName: "system-cluster-critical" });
    await nextSecond();
    await machine.runPod("greater", { requests: { [SLOT]: 1 }, priorityClassName: "system-node-critical" });
    await machine.runPod("too-big", { requests: { [DONGLE]: 2 }, priorityClassName: "system-node-critical" });
    const lenient = await json("preflight", "--strict=false");
    assert.deepEqual(
      [lenient.code, lenient.safe, lenient.verdict, (await json("preflight")).code],
      [0, true, "possible", 1],
    );

    await fleet.someoneWrites(NODE, values({ [DONGLE]: 1, [SLOT]: 1 }));
    assert.deepEqual(findings(await json("preflight")), [
      "initialised UnexpectedAdmissionError possible",
      "lesser Preempting possible",
      "too-big UnexpectedAdmissionError certain",
    ]);
    await machine.restartKubelet();
    for (const name of ["initialised", "too-big"]) await machine.fateBecomes(name, "UnexpectedAdmissionError");
    await machine.fateBecomes("lesser", "Preempting");
    assert.deepEqual([await machine.fate("plain"), await machine.fate("greater")], ["Running", "Running"]);
  });

  test("pods that a reimage left without their device are named everywhere, though the plugin was back before restock", async (t) => {
    await gpuNode();
    const names = ["a", "b", "c", "d"];
    const restartable = container(
      "main",
      { [GPU]: 1 },
      {
        command: [
          "/bin/busybox",
          "sh",
          "-c",
          "echo device=$TEST_DEVICE; until /bin/busybox rm /signal/restart 2>/dev/null; do /bin/busybox sleep 0.2; done",
        ],
        volumeMounts: [{ name: "signal", mountPath: "/signal" }],
      },
    );
    const signal = join(cluster.folder, "signal");
    mkdirSync(signal);
    await machine.runPod("a", { containers: [restartable], volumes: [{ name: "signal", hostPath: { path: signal } }] });
    await Promise.all(names.slice(1).map((name) => machine.runPod(name, ONE_GPU)));
    if (LISTS_DEVICES) await machine.deviceIsListed("a");
    const first = await operatorFor(t, cluster);
    await fleet.conditionBecomes(NODE, "KubeletRestartSafe", "True");
    await first.stop();
    await machine.reimage();
    for (const name of names) await becomes(() => machine.starts(name), [true, false], PATIENTLY);
    await startDevicePlugin(GPU, 4);

    const operator = await operatorFor(t, cluster);
    const finding = LISTS_DEVICES ? `runs without its ${GPU}` : `may be running without its ${GPU}`;
    const isTold = async (name) =>
      (await fleet.events(name, "StartedWithoutDevice")).some(({ message }) => message.includes(finding));
    for (const name of names) await eventually(() => isTold(name), PATIENTLY);
    const status = await json("status");
    assert.deepEqual(
      [status.code, status.state, status.podsWithoutDevice.map(({ name, certainty }) => [name, certainty])],
      [1, "degraded", names.map((name) => [name, LISTS_DEVICES ? "certain" : "possible"])],
    );
    assert.deepEqual(
      (await json("preflight")).pods.map(({ name, reason }) => `${name} ${reason}`).sort(),
      names.map((name) => `${name} OutOf${GPU}`),
    );
    const safety = await fleet.conditionBecomes(NODE, "KubeletRestartSafe", "Unknown");
    assert.match(safety.message, /without their device: default\/a, default\/b, default\/c, default\/d$/);
    const metric = () => operator.metric('restock_pods_without_device{policy="gpu"}');
    await becomes(metric, 4);

    writeFileSync(join(signal, "restart"), "");
    await becomes(async () => (await machine.starts("a")).at(-1), true, PATIENTLY);
    await becomes(metric, 3);
    await fleet.deletePod("a");
    await machine.restartKubelet(await admittingOnceStripped(t, machine, GPU));
    // Each has restarted once, so the kubelet may instead ask the plugin, which is away.
    for (const name of names.slice(1))
      await eventually(async () => /^(OutOf|UnexpectedAdmissionError)/.test(await machine.fate(name)));
    await becomes(metric, 0);
  });

  test("a reboot under a Deployment's device pod is not called safe, and the pod fails", async (t) => {
    await gpuNode();
    const DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments";
    const labels = { app: "serving" };
    const { spec } = podObject("serving", { hostNetwork: true, ...ONE_GPU });
    await api.create(DEPLOYMENTS, {
      metadata: { name: "serving" },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
    t.after(async () => {
      await api.delete(`${DEPLOYMENTS}/serving`);
      await becomes(() => api.list(PODS), []);
    });
    const name = await eventually(async () => (await api.list(PODS))[0].metadata.name);
    await machine.fateBecomes(name, "Running");
    assert.match((await admin("preflight", NODE, "--event=reboot")).stderr, /^0 of 1 node safe for a reboot/);
    await machine.powerOff();
    await machine.startKubelet();
    await machine.fateBecomes(name, "UnexpectedAdmissionError");
  });

  test("a pod that has its device is not told as a fact that it has none, however slowly its kubelet reports", async (t) => {
    await gpuNode();
    const operator = await operatorFor(t, cluster);
    await machine.runPod("served", ONE_GPU);
    await fleet.settle();
    await operator.stop();
    await machine.powerOff({ wipe: true });
    const plugin = devicePlugin(GPU, 4);
    const held = await admittingOnce(t, machine, plugin.isRegistered);
    await Promise.all([
      succeeds(plugin.register, PATIENTLY),
      machine.startKubelet({ ...held, config: { nodeStatusUpdateFrequency: "5m" } }),
    ]);
    await becomes(() => machine.starts("served"), [true, true], PATIENTLY);
    await eventually(async () => (await fleet.pod("served")).status.containerStatuses[0].restartCount === 1);
    const stripping = await operatorFor(t, cluster);
    await stripping.logged(/set a resource to 0/);
    await stripping.stop();
    const later = await operatorFor(t, cluster, { clockShiftSeconds: 31 });
    await fleet.settle();
    const said = later.logs
      .filter(({ reason }) => reason === "StartedWithoutDevice")
      .map(({ msg }) => /may be running without/.test(msg));
    assert.deepEqual(said, LISTS_DEVICES ? [] : [true]);
  });
});
