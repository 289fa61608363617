import assert from "node:assert/strict";
import { test } from "node:test";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { nextSecond } from "../../harness/kubelet/prediction.ts";
import { lane } from "../../harness/lanes.ts";
import { DONGLE, GPU, readyCondition } from "../../harness/objects.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const LISTS_DEVICES = lane.isOn("ResourceHealthStatus");

await withMachine({}, (machine) => {
  const { cluster, fleet } = machine;

  /** A node with a live plugin, a policy for it, a pod that has its device, and restock at work. */
  async function trainingJob(t) {
    await machine.reset();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }], advertise: [{ name: DONGLE, quantity: 4 }] });
    const operator = await operatorFor(t, cluster);
    await fleet.valueBecomes(NODE, DONGLE, "4/4");
    await fleet.statusOf("gpu", ({ confirmedPlugins }) => confirmedPlugins.includes(GPU));
    await machine.runPod("train", { requests: { [GPU]: 1, [DONGLE]: 1 } });
    await becomes(() => machine.starts("train"), [true]);
    return operator;
  }

  test("a pod bound to a reimaged node is refused instead of starting without its GPU", async (t) => {
    await trainingJob(t);
    await machine.reimage(await admittingOnceStripped(t, machine, GPU));
    await machine.fateBecomes("train", `OutOf${GPU}`);
    assert.equal(await fleet.value(NODE, GPU), "0/0");
    assert.ok(!(await machine.starts("train")).includes(false));

    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.addPod("next", { requests: { [GPU]: 1 } });
    await becomes(() => machine.starts("next"), [true]);
  });

  test("without restock the same pod starts without its GPU, and restock says so when it returns", async (t) => {
    await (await trainingJob(t)).stop();
    if (LISTS_DEVICES) {
      await machine.deviceIsListed("train");
      const watching = await operatorFor(t, cluster);
      await fleet.settle();
      await watching.stop();
    }
    await machine.reimage();
    await becomes(() => machine.starts("train"), [true, false], { timeoutMs: 60_000 });
    assert.equal(await fleet.value(NODE, GPU), "2/2");
    // restock starts its 30 s of watching only once the pod's status shows the new container.
    await eventually(async () => {
      const [{ restartCount, state }] = (await fleet.pod("train")).status.containerStatuses;
      return restartCount > 0 && state.running !== undefined;
    });

    const operator = await operatorFor(t, cluster);
    await fleet.valueBecomes(NODE, GPU, "0/0");
    await fleet.conditionBecomes(NODE, "KubeletRestartSafe", "Unknown");
    await operator.stop();
    await operatorFor(t, cluster, { clockShiftSeconds: 30 });
    const sign = LISTS_DEVICES ? "the kubelet lists no device" : `${GPU} has not reported`;
    await eventually(async () =>
      (await fleet.events("train", "StartedWithoutDevice")).some(({ message }) => message.includes(sign)),
    );
  });

  test("a pod that came after the strip gets no warning, though restock missed the boot", async (t) => {
    await (await trainingJob(t)).stop();
    await fleet.deletePod("train");
    await machine.reimage();
    await startDevicePlugin(GPU, 2);
    const operator = await operatorFor(t, cluster);
    await operator.logged(/set a resource to 0/);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await nextSecond();
    await machine.runPod("late", { requests: { [GPU]: 1 } });
    await becomes(() => machine.starts("late"), [true]);

    await operator.stop();
    await operatorFor(t, cluster, { clockShiftSeconds: 60 });
    await fleet.settle();
    assert.deepEqual(await fleet.events("late", "StartedWithoutDevice"), []);
    assert.equal((await fleet.condition(NODE, "KubeletRestartSafe")).status, "True");
    await machine.assertUnharmed("late");
  });

  test("the pod is also refused when the Node object was deleted in between, though it was the pool's only one", async (t) => {
    await trainingJob(t);
    await machine.powerOff({ wipe: true });
    await fleet.deleteNode(NODE);
    await fleet.statusOf("gpu", ({ matchedNodes }) => matchedNodes === 0);
    await machine.startKubelet(await admittingOnceStripped(t, machine, GPU, { flags: ["--node-labels=pool=gpu"] }));
    await machine.fateBecomes("train", `OutOf${GPU}`);
    assert.equal(await fleet.value(NODE, GPU), "0/0");
    assert.equal(await fleet.value(NODE, DONGLE), "4/4");
  });

  test("a plain kubelet restart kills no pod, and causes no write of KubeletRestartSafe", async (t) => {
    await trainingJob(t);
    await fleet.conditionBecomes(NODE, "KubeletRestartSafe", "True");
    const writes = cluster.writesTo(NODE).length;
    await machine.restartKubelet();
    await fleet.valueBecomes(NODE, GPU, "0/0");
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await fleet.settle();
    await machine.assertUnharmed("train");
    assert.doesNotMatch(JSON.stringify(cluster.writesTo(NODE).slice(writes)), /KubeletRestartSafe|capacity/);
  });

  test("a node that goes Unknown is stripped, and loses no pod when it comes back", async (t) => {
    await trainingJob(t);
    await machine.stopKubelet();
    // The node controller's write, without its wait.
    await fleet.someoneWrites(NODE, { conditions: [readyCondition("Unknown")] });
    await fleet.valueBecomes(NODE, GPU, "0/0");
    assert.equal(await fleet.value(NODE, DONGLE), "4/4");
    await machine.restartKubelet();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.assertUnharmed("train");
  });

  test("lowering a value below what pods hold, then restarting the kubelet, kills nothing", async (t) => {
    await trainingJob(t);
    await machine.runPod("second", { requests: { [DONGLE]: 2 } });
    await fleet.editPolicy("gpu", { advertise: [{ name: DONGLE, quantity: 1 }] });
    await fleet.valueBecomes(NODE, DONGLE, "3/3");
    await machine.restartKubelet();
    await machine.assertUnharmed("train");
    await machine.assertUnharmed("second");
    await fleet.deletePod("second");
    await fleet.valueBecomes(NODE, DONGLE, "1/1");
  });

  test("probe tells a live plugin from a value that was stale before restock came", async () => {
    const STALE = "example.com/fpga";
    await machine.reset();
    await startDevicePlugin(STALE, 3);
    await fleet.valueBecomes(NODE, STALE, "3/3");
    await machine.reimage();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await machine.runPod("train", { requests: { [GPU]: 1 } });
    await fleet.addPolicy("gpu", { devicePlugins: [{ name: GPU }, { name: STALE }] });

    const { code, stdout } = await restock(cluster.kubeconfig, ["probe", NODE, "--yes", "--timeout=15", "-o", "json"]);
    assert.deepEqual(JSON.parse(stdout).nodes[0].resources, [
      { name: STALE, before: "3/3", after: "0/0", result: "stale" },
      { name: GPU, before: "2/2", after: "2/2", result: "live" },
    ]);
    assert.equal(code, 1);
    await machine.assertUnharmed("train");
  });
});
