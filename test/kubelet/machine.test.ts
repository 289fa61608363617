// The test machine itself, on which every verdict about a reboot or a reimage rests.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { LEASES } from "../../harness/api.ts";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { GPU, values } from "../../harness/objects.ts";
import { eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

await withMachine({}, (machine) => {
  const { cluster, api, fleet, runtime } = machine;

  test("a kubelet that is held admits no pod until the strip is stored, however late that is", async (t) => {
    await machine.reset();
    await startDevicePlugin(GPU, 1);
    await fleet.valueBecomes(NODE, GPU, "1/1");
    await machine.runPod("holder", { requests: { [GPU]: 1 } });
    await machine.powerOff({ wipe: true });
    async function stripLate() {
      const renewals = new Set();
      const lease = `${LEASES.replace("default", "kube-node-lease")}/${NODE}`;
      // The old kubelet's last, and four seconds' worth of the new one's. Left alone, it admits its pods in about one.
      await eventually(async () => renewals.add((await api.get(lease)).spec.renewTime).size > 3);
      await fleet.someoneWrites(NODE, values({ [GPU]: 0 }));
    }
    await Promise.all([machine.startKubelet(await admittingOnceStripped(t, machine, GPU)), stripLate()]);
    await machine.fateBecomes("holder", `OutOf${GPU}`);
  });

  test("a kubelet takes no container for running after a power-off, though containerd is late to record its exit", async () => {
    await machine.reset();
    await startDevicePlugin(GPU, 1);
    await fleet.valueBecomes(NODE, GPU, "1/1");
    await machine.runPod("holder", { requests: { [GPU]: 1 } });
    const id = (await fleet.pod("holder")).status.containerStatuses[0].containerID.replace("containerd://", "");
    // A shim that ends before it has answered the deletion of a task, as one now and then does by itself.
    const endShim = `case "$*" in *" delete ${id}") kill -KILL $PPID; exit;; esac`;
    writeFileSync(
      runtime.runc,
      readFileSync(runtime.runc, "utf8").replace(/^exec/m, () => `${endShim}\nexec`),
    );

    await machine.powerOff();
    await machine.startKubelet();
    assert.match(readFileSync(join(cluster.folder, "containerd.log"), "utf8"), /failed to handle container TaskExit/);
    await eventually(() => machine.denied().includes("holder"));
  });
});
