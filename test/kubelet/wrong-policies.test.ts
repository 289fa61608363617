// Policies that are wrong, on a real kubelet.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PODS } from "../../harness/api.ts";
import { setGuard } from "../../harness/guard.ts";
import { GUARD_FLAGS } from "../../harness/helm.ts";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { canTest, lane } from "../../harness/lanes.ts";
import { container, DONGLE, GPU, values } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

await withMachine({ flags: GUARD_FLAGS }, (machine) => {
  const { cluster, api, fleet } = machine;

  test("a kubelet under another program name is stripped by pattern, also while a typo has its policy select nothing", async (t) => {
    const kubelite = { programName: "kubelite" };
    await machine.reset(kubelite);
    await startDevicePlugin("nvidia.com/mig-1g", 7);
    await fleet.valueBecomes(NODE, "nvidia.com/mig-1g", "7/7");
    assert.ok((await fleet.node(NODE)).metadata.managedFields.every(({ manager }) => manager !== "kubelet"));
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: "nvidia.com/mig-*" }] });
    await operatorFor(t, cluster);
    await machine.runPod("train", { requests: { "nvidia.com/mig-1g": 1 } });
    await fleet.statusOf("gpu", ({ readyNodes }) => readyNodes === 1);
    await fleet.editPolicy("gpu", { nodeSelector: { matchLabels: { pool: "gpuu" } } });
    await fleet.problemOf("gpu", "ReleasePending");
    await machine.reimage(await admittingOnceStripped(t, machine, "nvidia.com/mig-1g", kubelite));
    await machine.fateBecomes("train", "OutOfnvidia.com/mig-1g");
    assert.equal(await fleet.value(NODE, "nvidia.com/mig-1g"), "0/0");
  });

  test("a lowered value holds against a queue, and a kubelet restart meanwhile kills nothing", async (t) => {
    await machine.reset();
    await fleet.addPolicy("gpu", { advertise: [{ name: DONGLE, quantity: 4 }], gate: {} });
    await operatorFor(t, cluster);
    await fleet.valueBecomes(NODE, DONGLE, "4/4");
    const ONE = { requests: { [DONGLE]: 1 } };
    const holders = ["a", "b", "c", "d"];
    await Promise.all(holders.map((name) => machine.runPod(name, ONE)));
    for (let index = 0; index < 8; index++) await machine.addPod(`queued-${index}`, ONE);
    const scheduled = async () =>
      (await api.list(PODS)).filter(({ metadata, spec }) => spec.nodeName && metadata.name.startsWith("queued")).length;

    await fleet.editPolicy("gpu", { advertise: [{ name: DONGLE, quantity: 2 }] });
    await fleet.valueBecomes(NODE, DONGLE, "absent");
    await fleet.deletePod("d");
    await machine.restartKubelet();
    for (const name of ["a", "b", "c"]) await machine.assertUnharmed(name);
    const { problems, ready } = await fleet.statusOf("gpu");
    assert.deepEqual(
      [problems.map(({ reason }) => reason), ready.status, await fleet.gated(NODE)],
      [["Shrinking"], "True", false],
    );

    await fleet.deletePod("c");
    await fleet.valueBecomes(NODE, DONGLE, "2/2");
    assert.equal(await scheduled(), 0);
    await fleet.deletePod("b");
    await becomes(scheduled, 1);

    // 1.30 does not forgive this pod an absent name, so there the value follows the pods down, queue or no queue.
    await fleet.editPolicy("gpu", {
      advertise: [
        { name: DONGLE, quantity: 2 },
        { name: "example.com/slot", quantity: 2 },
      ],
    });
    await fleet.valueBecomes(NODE, "example.com/slot", "2/2");
    await machine.runPod("staged", {
      initContainers: [container("side", { "example.com/slot": 2 }, { restartPolicy: "Always" })],
    });
    await machine.addPod("next", { requests: { "example.com/slot": 1 } });
    await fleet.editPolicy("gpu", {
      advertise: [
        { name: DONGLE, quantity: 2 },
        { name: "example.com/slot", quantity: 1 },
      ],
    });
    await fleet.problemOf("gpu", "Shrinking");
    await fleet.valueBecomes(NODE, "example.com/slot", lane.atLeast("1.31") ? "absent" : "2/2");
    await machine.restartKubelet();
    await machine.assertUnharmed("staged");
  });

  test("under devicePlugins, a hand-patched name and one that only a scheduler knows survive a reboot with their pods", async (t) => {
    const GPUMEM = "example.com/gpumem";
    await setGuard(cluster, canTest(t, "MutatingAdmissionPolicy"));
    await machine.reset();
    await fleet.someoneWrites(NODE, values({ [DONGLE]: 2 }));
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: DONGLE }, { name: GPUMEM }] });
    await operatorFor(t, cluster);
    await machine.runPod("by-hand", { requests: { [DONGLE]: 1 } });
    await machine.runPod("scheduled", { requests: { [GPUMEM]: 3000 } });
    const { stalled, problems, confirmedPlugins } = await fleet.statusOf(
      "gpu",
      (status) => status.problems.length === 2,
    );
    assert.deepEqual(
      [stalled.reason, problems.map(({ reason }) => reason), confirmedPlugins],
      ["WrongWriter", ["WrongWriter", "NeverReported"], []],
    );

    await machine.powerOff();
    await machine.startKubelet();
    for (const name of ["by-hand", "scheduled"])
      await becomes(async () => (await machine.starts(name)).length, 2, { timeoutMs: 60_000 });
    await fleet.settle();
    assert.deepEqual(
      [await fleet.value(NODE, DONGLE), await fleet.value(NODE, GPUMEM), machine.denied()],
      ["2/2", "absent", []],
    );
  });

  test("probe clears a plugin that reports the very value that was patched in, and puts back one that has no plugin", async (t) => {
    await machine.reset();
    await fleet.someoneWrites(NODE, values({ [GPU]: 2, [DONGLE]: 3 }));
    await startDevicePlugin(GPU, 2);
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }, { name: DONGLE }] });
    await operatorFor(t, cluster);
    const doubted = async () => (await fleet.statusOf("gpu")).problems.map(({ resource }) => resource);
    await becomes(doubted, [DONGLE, GPU]);

    const { code, stdout } = await restock(cluster.kubeconfig, ["probe", NODE, "--yes", "--timeout=15", "-o", "json"]);
    assert.deepEqual(
      [code, JSON.parse(stdout).nodes[0].resources],
      [
        1,
        [
          { name: DONGLE, before: "3/3", after: "3/3", result: "hand-patched" },
          { name: GPU, before: "2/2", after: "2/2", result: "live" },
        ],
      ],
    );
    assert.equal(await fleet.value(NODE, DONGLE), "3/3");
    await becomes(doubted, [DONGLE]);
    await succeeds(async () => assert.equal((await fleet.node(NODE)).metadata.annotations["restock.dev/plugins"], GPU));
  });
});
