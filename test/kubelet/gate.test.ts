import assert from "node:assert/strict";
import { test } from "node:test";
import { CLAIMS, DEVICE_CLASSES, PODS, SLICES } from "../../harness/api.ts";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { canTest } from "../../harness/lanes.ts";
import { claimObject, conditionIn, GATE, GPU, sliceObject } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const DRIVER = "gpu.example.com";
const OUT_OF_SERVICE = "node.kubernetes.io/out-of-service";
const registered = { flags: [`--register-with-taints=${GATE}:NoSchedule`] };

await withMachine({ graceSeconds: 12 }, (machine) => {
  const { cluster, api, fleet } = machine;
  const gateBecomes = (closed) => becomes(() => fleet.gated(NODE), closed);
  const keptOff = (name) =>
    succeeds(async () => assert.match(conditionIn(await fleet.pod(name), "PodScheduled").message, /untolerated taint/));

  test("pods stay Pending until the plugin registers, then run with their device, and a reimage closes the gate again", async (t) => {
    await machine.reset(registered);
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU, minimum: 2 }], gate: {} });
    await operatorFor(t, cluster);
    await fleet.statusOf("gpu", ({ waitingNodes }) => waitingNodes === 1);
    await machine.addPod("train", { requests: { [GPU]: 1 } });
    await machine.addPod("plain");
    await keptOff("train");
    await keptOff("plain");

    await startDevicePlugin(GPU, 2);
    await becomes(() => machine.starts("train"), [true]);
    await machine.fateBecomes("plain", "Running");

    await machine.reimage();
    await gateBecomes(true);
    await machine.addPod("next", { requests: { [GPU]: 1 } });
    await keptOff("next");
    await startDevicePlugin(GPU, 2);
    await becomes(() => machine.starts("next"), [true]);
  });

  test("a node that dies releases its pods and claims, and its gate holds until plugin and slices are back", async (t) => {
    const hasDra = canTest(t, "DynamicResourceAllocation");
    await machine.reset(registered);
    await fleet.addPolicy("gpu", {
      devicePlugins: [{ name: GPU }],
      draDrivers: hasDra ? [{ name: DRIVER, minimum: 2 }] : [],
      gate: {},
    });
    await operatorFor(t, cluster);
    await startDevicePlugin(GPU, 2);
    if (hasDra) await api.create(SLICES, sliceObject(NODE, DRIVER, 2));
    await gateBecomes(false);

    await machine.runPod("train", { requests: { [GPU]: 1 }, terminationGracePeriodSeconds: 30 });
    const allocation = async () => (await api.get(`${CLAIMS}/gpu`)).status?.allocation;
    if (hasDra) {
      await api.create(DEVICE_CLASSES, { metadata: { name: "gpu" }, spec: {} });
      await api.create(CLAIMS, claimObject("gpu", "gpu"));
      await machine.addPod("claimant", {
        resourceClaims: [{ name: "gpu", resourceClaimName: "gpu" }],
        terminationGracePeriodSeconds: 30,
      });
      await eventually(
        async () => (await allocation()) !== undefined && (await fleet.pod("claimant")).spec.nodeName === NODE,
      );
    }

    await machine.powerOff({ wipe: true });
    await fleet.conditionBecomes(NODE, "Ready", "Unknown");
    await fleet.taint(NODE, { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" });
    await becomes(() => api.list(PODS), [], { timeoutMs: 90_000 });
    if (hasDra) await becomes(allocation, undefined);
    await fleet.statusOf("gpu", ({ downNodes, ready }) => downNodes === 1 && ready.status === "True");
    assert.equal(await fleet.gated(NODE), true);

    await machine.startKubelet();
    await fleet.settle();
    assert.equal(await fleet.gated(NODE, OUT_OF_SERVICE), true);
    await fleet.untaint(NODE, OUT_OF_SERVICE);
    await startDevicePlugin(GPU, 2);
    if (hasDra) {
      await becomes(
        async () => (await fleet.condition(NODE)).message,
        `${DRIVER}: 0 of 2 untainted devices in ResourceSlices`,
      );
      await fleet.settle();
      assert.equal(await fleet.gated(NODE), true);
      await api.create(SLICES, sliceObject(NODE, DRIVER, 2));
    }
    await gateBecomes(false);
  });
});
