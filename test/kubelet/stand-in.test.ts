// The pods that the stand-in is there for. The first four tests are four boots of one node, with the same pods.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { NODES, PODS } from "../../harness/api.ts";
import { startDevicePlugin, variableOf } from "../../harness/kubelet/device-plugin.ts";
import { withApiServerDown } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { admittingOnceListed, reportOn, STAND_IN, standInFor } from "../../harness/kubelet/stand-in.ts";
import { lane } from "../../harness/lanes.ts";
import { container, DONGLE, daemonSetObject, GPU, podObject } from "../../harness/objects.ts";
import { startPlugin } from "../../harness/trial/plugin.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const STATEFUL_SETS = "/apis/apps/v1/namespaces/default/statefulsets";
const FPGA = "example.org/fpga";
const STARTS = "/var/lib/starts";
const HOST_NAME = "/proc/sys/kernel/hostname";
const HOLDERS = ["bare", "init", "set-0", "two"];

/** Twice as long as the stand-in ever waits for a list of pods to stand still. Set it to 60 for a slow single node. */
const OUTAGE_SECONDS = Number(process.env.RESTOCK_TEST_OUTAGE_SECONDS ?? 2);

/** A container that notes each of its starts on the host, and whether it had all of its devices. */
function noting(name, resources, then = "exec /bin/busybox sleep 86400") {
  const hasDevices = resources.map((resource) => `[ -n "$${variableOf(resource)}" ]`).join(" && ");
  const script = `if ${hasDevices}; then echo ${name}; else echo ${name} without its device; fi >> /starts/log; ${then}`;
  return container("holder", Object.fromEntries(resources.map((resource) => [resource, 1])), {
    command: ["/bin/busybox", "sh", "-c", script],
    volumeMounts: [{ name: "starts", mountPath: "/starts" }],
  });
}
const starts = () => readFileSync(join(STARTS, "log"), "utf8").split("\n").filter(Boolean).sort();
const forgetStarts = () => writeFileSync(join(STARTS, "log"), "");

await withMachine({}, (machine) => {
  const { cluster, api, fleet } = machine;
  const uids = () => Promise.all(HOLDERS.map(async (name) => (await fleet.pod(name)).metadata.uid));

  describe("at a reboot, with the plugin in a DaemonSet's pod", () => {
    let plugin = null;
    let original = [];

    before(async () => {
      mkdirSync(STARTS);
      await machine.reset();
      plugin = await startPlugin(machine, { devices: 8, pluginRunsAs: "pod" });
      await Promise.all([startDevicePlugin(DONGLE, 2), startDevicePlugin(FPGA, 1)]);
      for (const [name, value] of Object.entries({ [GPU]: "8/8", [DONGLE]: "2/2", [FPGA]: "1/1" }))
        await fleet.valueBecomes(NODE, name, value);
      const spec = {
        nodeName: NODE,
        hostNetwork: true,
        terminationGracePeriodSeconds: 0,
        automountServiceAccountToken: false,
        volumes: [{ name: "starts", hostPath: { path: STARTS } }],
      };
      await machine.addPod("bare", { ...spec, containers: [noting("bare", [GPU])] });
      await machine.addPod("init", { ...spec, initContainers: [noting("init", [GPU], "true")] });
      await machine.addPod("two", { ...spec, containers: [noting("two", [GPU, DONGLE])] });
      await api.create(STATEFUL_SETS, daemonSetObject("set", { ...spec, containers: [noting("set-0", [GPU])] }));
      await machine.runPod("uncovered", { requests: { [FPGA]: 1 } });
      for (const name of HOLDERS) await machine.fateBecomes(name, "Running");
      await becomes(starts, HOLDERS);
      original = await uids();
    });
    after(async () => {
      await plugin.stop();
      await api.delete(STATEFUL_SETS);
      // The plugin's container holds a connection to this process.
      await machine.powerOff();
    });

    /** The plugin is held back, so that the stand-in leaves first. */
    async function powerOff() {
      plugin.holdBack();
      await machine.powerOff();
      forgetStarts();
    }

    async function assertAllLive(standIn) {
      await standIn.logged("left");
      await fleet.valueBecomes(NODE, GPU, "4/0");
      await fleet.valueBecomes(NODE, DONGLE, "1/0");
      await fleet.valueBecomes(NODE, STAND_IN, "1/0");
      // The kubelet has tried to start each of them.
      const tried = /restock stand-in: the device plugin|endpoint .* has been stopped|PreStartContainer rpc failed/;
      const lines = () =>
        readFileSync(machine.kubeletLog, "utf8")
          .split("\n")
          .filter((line) => tried.test(line));
      await eventually(() => HOLDERS.every((name) => lines().some((line) => line.includes(`default/${name}"`))));
      assert.deepEqual(starts(), []);
      plugin.release();
      await eventually(plugin.isRegistered);
      await startDevicePlugin(DONGLE, 2);
      await becomes(starts, HOLDERS, { timeoutMs: 90_000 });
      assert.deepEqual(await uids(), original);
      assert.equal(await standIn.exited(), 0);
    }

    test("pods that hold a covered resource live, and wait for their plugin", async (t) => {
      await powerOff();
      const standIn = await standInFor(t, machine, { resources: ["example.com/*"] });
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 2));
      await assertAllLive(standIn);
      assert.deepEqual(machine.denied(), ["uncovered"]);
      await fleet.deletePod("uncovered");
      const { bootID: _, leftAt, registered, ...report } = await reportOn(machine);
      assert.deepEqual(registered.sort(), [DONGLE, GPU]);
      assert.deepEqual(report, {
        version: JSON.parse(readFileSync("package.json", "utf8")).version,
        enabled: false,
        resources: ["example.com/*"],
        refuseAfterReimage: [],
        outcome: "answered",
        kept: HOLDERS.length,
        refusing: [],
        undecided: [],
        lostDevices: [],
      });
      assert.ok(Date.parse(leftAt) >= standIn.times("hung-up")[0]);
    });

    test("they live too with a late API server, an early static pod, and a host that is not named as its Node", async (t) => {
      await powerOff();
      const staticPodPath = join(cluster.folder, "manifests");
      mkdirSync(staticPodPath);
      writeFileSync(join(staticPodPath, "static.json"), JSON.stringify(podObject("static", { hostNetwork: true })));
      const { kubeconfig, flags, comeUp } = await withApiServerDown(t, machine);
      writeFileSync(HOST_NAME, "ip-10-0-0-7");
      t.after(() => writeFileSync(HOST_NAME, NODE));
      flags.push(`--hostname-override=${NODE}`);
      const standIn = await standInFor(t, machine, { resources: [GPU, DONGLE], kubeconfig });
      async function comeUpLate() {
        await eventually(() => standIn.all("list-sent").length === 2);
        await eventually(() => /"SyncLoop ADD" source="file".*static/.test(readFileSync(machine.kubeletLog, "utf8")));
        await setTimeout(OUTAGE_SECONDS * 1000);
        comeUp();
        assert.deepEqual(standIn.all("hung-up"), []);
      }
      const timeoutMs = (OUTAGE_SECONDS + 90) * 1000;
      await Promise.all([machine.startKubelet({ flags, config: { staticPodPath }, timeoutMs }), comeUpLate()]);
      await assertAllLive(standIn);
      assert.deepEqual(machine.denied(), []);
      assert.equal((await reportOn(machine)).registered.length, 2);
    });

    test("they stay held when the kubelet starts again before the plugin", async (t) => {
      await powerOff();
      const standIn = await standInFor(t, machine, { resources: [GPU, DONGLE] });
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 2));
      await fleet.valueBecomes(NODE, STAND_IN, "1/0");
      await machine.stopKubelet();
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn, 4));
      await standIn.loggedTimes("left", 2);
      await assertAllLive(standIn);
      assert.deepEqual(machine.denied(), []);
    });

    test("when the stand-in is too late they all fail, and its report says so", async (t) => {
      await powerOff();
      const standIn = await standInFor(t, machine, { resources: [GPU, DONGLE] });
      standIn.child.kill("SIGSTOP");
      // As older kubelets do, it is to list Failed pods too. Each replacement that is refused then changes its list.
      const flags = lane.minor === 34 ? ["--feature-gates=KubeletPodResourcesListUseActivePods=false"] : [];
      await machine.startKubelet({ flags });
      await becomes(() => [...new Set(machine.denied())].sort(), HOLDERS);
      await machine.fateBecomes("bare", "UnexpectedAdmissionError");
      standIn.child.kill("SIGCONT");
      const { outcome, kept } = await reportOn(machine);
      assert.deepEqual([outcome, kept], ["late", 0]);
    });
  });

  describe("when devices are gone", () => {
    test("the pod whose device the plugin does not bring back is named on the Node", async (t) => {
      await machine.reset();
      await startDevicePlugin(GPU, 2);
      await fleet.valueBecomes(NODE, GPU, "2/2");
      const command = ["/bin/busybox", "sh", "-c", "echo $TEST_DEVICE_IDS > /starts/$0; exec /bin/busybox sleep 86400"];
      mkdirSync(STARTS, { recursive: true });
      const run = (name) =>
        machine.runPod(name, {
          volumes: [{ name: "starts", hostPath: { path: STARTS } }],
          containers: [
            container(
              "main",
              { [GPU]: 1 },
              { command: [...command, name], volumeMounts: [{ name: "starts", mountPath: "/starts" }] },
            ),
          ],
        });
      await Promise.all(["a", "b"].map(run));
      const unlucky = await eventually(
        () => ["a", "b"].find((name) => readFileSync(join(STARTS, name), "utf8") === "device-1\n") ?? false,
      );

      await machine.powerOff();
      const standIn = await standInFor(t, machine, { resources: [GPU] });
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn));
      assert.deepEqual((await reportOn(machine)).lostDevices, []);
      await fleet.valueBecomes(NODE, GPU, "2/0");
      await startDevicePlugin(GPU, 1);
      assert.equal(await standIn.exited(), 0);
      const report = await reportOn(machine);
      assert.deepEqual(report.lostDevices, [{ namespace: "default", name: unlucky, resource: GPU }]);

      const again = await standInFor(t, machine, { resources: [GPU] });
      assert.equal(await again.exited(), 0);
      assert.equal(again.all("stood-aside")[0].outcome, "installed");
      assert.deepEqual(await reportOn(machine), report, "a second run in one boot leaves the report alone");
    });

    test("after a reimage the kubelet refuses a pod, though the Node is new and nothing else of restock runs", async (t) => {
      await api.delete(`${PODS}?gracePeriodSeconds=0`);
      await machine.powerOff({ wipe: true });
      await machine.addPod("holder", { nodeName: NODE, requests: { [GPU]: 1 } });
      await machine.addPod("other", { nodeName: NODE });
      await api.delete(`${NODES}/${NODE}`);
      // On a new disk, the kubelet's kubeconfig comes later too.
      const kubeconfig = join(cluster.folder, "kubelet.conf");
      const standIn = await standInFor(t, machine, { resources: [GPU], refuse: [GPU], kubeconfig });
      await machine.startKubelet(await admittingOnceListed(t, machine, standIn));
      await machine.fateBecomes("holder", "UnexpectedAdmissionError");
      assert.deepEqual(await machine.starts("holder"), []);

      await standIn.logged("not-reported");
      writeFileSync(kubeconfig, readFileSync(cluster.kubeconfigFor(`system:node:${NODE}`)));
      const { registered, refusing } = await reportOn(machine);
      assert.deepEqual([registered, refusing], [[], [GPU]]);
    });
  });
});
