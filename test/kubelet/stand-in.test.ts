// The stand-in, and the pods that it is there for.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnce } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { standInFor } from "../../harness/kubelet/stand-in.ts";
import { GPU } from "../../harness/objects.ts";
import { becomes } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

await withMachine({}, (machine) => {
  const { fleet } = machine;

  test("a pod that holds a device lives through a reboot, and starts once its plugin is back", async (t) => {
    await machine.reset();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.runPod("holder", { requests: { [GPU]: 1 } });
    await machine.powerOff();
    const standIn = await standInFor(t, machine, { resources: [GPU] });
    await machine.startKubelet(await admittingOnce(t, machine, () => standIn.all("list-sent").length > 0));
    await standIn.logged("left");
    await fleet.valueBecomes(NODE, GPU, "1/0");
    assert.deepEqual(await machine.starts("holder"), [true]);
    await startDevicePlugin(GPU, 2);
    await becomes(() => machine.starts("holder"), [true, true]);
    assert.equal(await standIn.exited(), 0);
    assert.deepEqual(machine.denied(), []);
  });
});
