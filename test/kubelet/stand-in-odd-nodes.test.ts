// The stand-in on nodes that differ from the usual one: in their folders, their devices, their plugins or their pods.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { PLUGIN_FOLDER, startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { admittingOnceListed, reportOn, STAND_IN, standInFor } from "../../harness/kubelet/stand-in.ts";
import { GPU, podObject, valueIn } from "../../harness/objects.ts";
import { restock } from "../../harness/operator.ts";
import { must } from "../../harness/processes.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const CHECKPOINT = join(PLUGIN_FOLDER, "kubelet_internal_checkpoint");
const DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments";
const FUSE = "example.org/fuse";
const K0S = "/var/lib/k0s/kubelet";

await withMachine({ crd: false }, (machine) => {
  const { cluster, api, fleet } = machine;
  const hasDevices = () => eventually(async () => /[1-9].*\/[1-9]/.test(await fleet.value(NODE, GPU)));

  /** A new node, on which the pod `holder` has all of the plugin's devices. */
  async function setUp({ settings = {}, devices = 1, ...pluginOptions } = {}) {
    await machine.reset(settings);
    await startDevicePlugin(GPU, devices, pluginOptions);
    await hasDevices();
    await machine.runPod("holder", { requests: { [GPU]: devices } });
  }

  /** With no dead container, the kubelet has no back-off to wait out. */
  async function powerOff() {
    await machine.powerOff();
    await machine.runtime.removePods();
  }

  async function startKubelet(t, standIn, { flags = [], ...settings } = {}) {
    const held = await admittingOnceListed(t, machine, standIn);
    await machine.startKubelet({ ...settings, flags: [...flags, ...held.flags] });
  }

  /** The stand-in leaves, the pod waits, and it starts with its device once the plugin is back. */
  async function assertKept(standIn, { devices = 1, ...pluginOptions } = {}) {
    await fleet.valueBecomes(NODE, STAND_IN, "1/0");
    assert.match(await fleet.value(NODE, GPU), /\/0$/);
    const { outcome, kept } = await reportOn(machine);
    assert.deepEqual([outcome, kept, await machine.starts("holder"), machine.denied()], ["answered", 1, [], []]);
    await startDevicePlugin(GPU, devices, pluginOptions);
    assert.deepEqual(await machine.startsSoon("holder"), [true]);
    assert.equal(await standIn.exited(), 0);
  }

  test("with another --root-dir it finds the kubelet's folder, or is given it, and says when that is wrong", async (t) => {
    const settings = { flags: [`--root-dir=${K0S}`] };
    await setUp({ settings });
    for (const args of [[], [`--kubelet-root-dir=${K0S}`]]) {
      await powerOff();
      const standIn = await standInFor(t, machine, { resources: [GPU], args });
      await startKubelet(t, standIn, settings);
      await assertKept(standIn);
    }
    await powerOff();
    const standIn = await standInFor(t, machine, { resources: [GPU], args: ["--kubelet-root-dir=/var/lib/kubelet"] });
    await machine.startKubelet(settings);
    assert.equal(await standIn.exited(), 0);
    const { outcome, reason, registered } = await reportOn(machine);
    assert.deepEqual([outcome, registered], ["aside", []]);
    assert.match(reason, /no pod-resources socket in \/var\/lib\/kubelet; give its --root-dir/);
  });

  test("it keeps a pod that holds 100,000 devices", async (t) => {
    await setUp({ devices: 100_000 });
    assert.ok(statSync(CHECKPOINT).size > 2.4e6);
    await powerOff();
    const standIn = await standInFor(t, machine, { resources: [GPU] });
    // The kubelet takes a while over so long a list, so it is held until it has reported the count beside the marker.
    const isReported = (node) => valueIn(node, GPU) === "100k/100k" && valueIn(node, STAND_IN) === "1/1";
    await machine.startKubelet(await admittingOnce(t, machine, isReported));
    await assertKept(standIn, { devices: 100_000 });
  });

  test("it keeps a pod when the kubelet's folder is mounted after it has started", async (t) => {
    await setUp();
    await powerOff();
    renameSync("/var/lib/kubelet", "/var/lib/kubelet-disk");
    const standIn = await standInFor(t, machine, { resources: [GPU], refuse: [GPU] });
    const run = (...args) => must(args[0], args.slice(1), { env: machine.runtime.env });
    await run("mount", "--rbind", "/var/lib/kubelet-disk", "/var/lib/kubelet");
    await startKubelet(t, standIn);
    await assertKept(standIn);
  });

  for (const [what, numaNodes] of [
    ["no topology", null],
    ["a NUMA node", [0]],
  ])
    test(`under the topology manager, with ${what}: its count comes with its marker, and a plugin's same list is told from it`, async (t) => {
      const settings = { config: { topologyManagerPolicy: "single-numa-node" } };
      await setUp({ settings, devices: 2, numaNodes });
      await powerOff();
      const { bootID } = (await fleet.node(NODE)).status.nodeInfo;
      const standIn = await standInFor(t, machine, { resources: [GPU] });
      let isAdmitting = false;
      const held = await admittingOnce(t, machine, () => isAdmitting);
      async function duringTurn() {
        const read = (node) => [node.status.nodeInfo.bootID !== bootID, valueIn(node, GPU), valueIn(node, STAND_IN)];
        await becomes(async () => read(await fleet.node(NODE)), [true, "2/2", "1/1"]);
        // With a socket to account for, the stand-in asks the kubelet which resources are real.
        await startDevicePlugin(FUSE, 3, { numaNodes });
        await fleet.valueBecomes(NODE, FUSE, "3/3");
        assert.deepEqual(standIn.all("plugin-back"), []);
      }
      await Promise.all([
        machine.startKubelet({ ...settings, ...held }),
        duringTurn().finally(() => (isAdmitting = true)),
      ]);
      await assertKept(standIn, { devices: 2, numaNodes });
      assert.equal(await fleet.value(NODE, FUSE), "3/3");
    });

  const replicas = () => api.list(`${PODS}?labelSelector=app%3Dweb`);

  for (const [what, count] of [
    ["another plugin", 1],
    // Only the kubelet's next call shows that this socket does not serve the GPUs.
    ["a plugin that shows no device", 0],
  ])
    test(`after ${what} has come during the turn, a deleted pod's replacement is Pending`, async (t) => {
      await machine.reset();
      await startDevicePlugin(GPU, 1);
      const labels = { app: "web" };
      const { spec } = podObject("web", { hostNetwork: true, requests: { [GPU]: 1 } });
      await api.create(DEPLOYMENTS, {
        metadata: { name: "web" },
        spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
      });
      t.after(() => api.delete(`${DEPLOYMENTS}/web`).then(() => becomes(replicas, [])));
      const { name } = await eventually(
        async () => (await replicas()).find((pod) => pod.status.phase === "Running").metadata,
      );

      await powerOff();
      const standIn = await standInFor(t, machine, { resources: [GPU] });
      const settings = await admittingOnce(t, machine, (node) => valueIn(node, FUSE) !== "absent");
      await Promise.all([
        machine.startKubelet(settings),
        standIn.logged("list-sent").then(() => startDevicePlugin(FUSE, count)),
      ]);
      await fleet.valueBecomes(NODE, GPU, "1/0");
      await fleet.valueBecomes(NODE, STAND_IN, "1/0");
      await fleet.deletePod(name);
      const reasons = async () => (await replicas()).map(({ status }) => status.conditions?.[0].reason);
      await becomes(reasons, ["Unschedulable"]);
      assert.deepEqual(machine.denied(), []);
    });

  test("it leaves when the only pod was deleted while the node was down", async (t) => {
    await setUp();
    await powerOff();
    await fleet.deletePod("holder");
    const standIn = await standInFor(t, machine, { resources: [GPU] });
    await startKubelet(t, standIn);
    await fleet.valueBecomes(NODE, STAND_IN, "1/0");
    assert.deepEqual([await fleet.value(NODE, GPU), (await reportOn(machine)).kept], ["1/0", 0]);
  });

  for (const [what, damage] of [
    ["0 bytes", () => ""],
    ["a wrong checksum", (text) => text.replace(/"Checksum":\d+/, '"Checksum":1')],
  ])
    test(`--refuse-after-reimage takes a checkpoint with ${what} for none`, async (t) => {
      await setUp();
      await powerOff();
      writeFileSync(CHECKPOINT, damage(readFileSync(CHECKPOINT, "utf8")));
      const standIn = await standInFor(t, machine, { refuse: [GPU] });
      await startKubelet(t, standIn);
      await machine.fateBecomes("holder", "UnexpectedAdmissionError");
      assert.deepEqual([await machine.starts("holder"), (await reportOn(machine)).refusing], [[], [GPU]]);
    });

  test("a pod that requests 0 of a resource is named for each boot that fails it, and for no other", async (t) => {
    const named = async (event) => {
      const args = ["preflight", NODE, `--event=${event}`, "--downtime=60", "-o", "json"];
      const { stdout } = await restock(cluster.kubeconfig, args);
      return JSON.parse(stdout).nodes[0].pods.map(({ name, reason }) => `${name} ${reason}`);
    };
    const FAILS = ["zero UnexpectedAdmissionError"];
    async function startOver() {
      await startDevicePlugin(GPU, 1);
      await fleet.valueBecomes(NODE, GPU, "1/1");
      await api.delete(`${PODS}?gracePeriodSeconds=0`);
      await machine.runPod("zero", { requests: { [GPU]: 0 } });
    }
    await machine.reset();
    await startOver();
    assert.deepEqual([await named("restart"), await named("reimage"), await named("reboot")], [[], [], FAILS]);
    await machine.reimage();
    await machine.startsSoon("zero", 1);
    assert.deepEqual(machine.denied(), []);

    await startOver();
    await powerOff();
    await machine.startKubelet();
    await machine.fateBecomes("zero", "UnexpectedAdmissionError");

    await startOver();
    await standInFor(t, machine, { refuse: [GPU], asUnit: true });
    await reportOn(machine);
    assert.deepEqual(await named("reimage"), FAILS);
    await machine.powerOff({ wipe: true });
    mkdirSync(PLUGIN_FOLDER);
    await startKubelet(t, await standInFor(t, machine, { refuse: [GPU] }));
    await machine.fateBecomes("zero", "UnexpectedAdmissionError");
  });
});
