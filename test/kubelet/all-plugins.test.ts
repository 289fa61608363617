// The example all-plugins alone, with a plugin that no policy names.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setGuard } from "../../harness/guard.ts";
import { GUARD_FLAGS } from "../../harness/helm.ts";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { nextSecond } from "../../harness/kubelet/prediction.ts";
import { admittingOnceListed, reportOn, standInFor } from "../../harness/kubelet/stand-in.ts";
import { needs } from "../../harness/lanes.ts";
import { operatorFor, restock } from "../../harness/operator.ts";
import { becomes, eventually } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const TPU = "acme.io/tpu";

await withMachine({ flags: GUARD_FLAGS }, (machine) => {
  const { cluster, fleet } = machine;

  async function runningJobs(t, names) {
    await machine.reset();
    await startDevicePlugin(TPU, 4);
    await fleet.valueBecomes(NODE, TPU, "4/4");
    await cluster.mustKubectl(["apply", "-f", "examples/all-plugins.yaml"]);
    const operator = await operatorFor(t, cluster, { clockShiftSeconds: 0 });
    await fleet.statusOf("all-plugins", ({ confirmedPlugins }) => confirmedPlugins.includes(TPU));
    await Promise.all(names.map((name) => machine.runPod(name, { requests: { [TPU]: 1 } })));
    for (const name of names) await becomes(() => machine.starts(name), [true]);
    return operator;
  }

  async function assertRefused(name) {
    await machine.fateBecomes(name, `OutOf${TPU}`);
    assert.ok(!(await machine.starts(name)).includes(false));
  }

  /** Lets the time pass after which a boot's cost is told, and gives the counters. */
  async function costSoFar(operator, boots) {
    await fleet.conditionBecomes(NODE, "ExtendedResourcesReady", "True");
    await operator.passMinute();
    await fleet.label(NODE, { boots: `${boots}` });
    await becomes(() => operator.metric('restock_boots_total{outcome="back"}'), boots);
    return Promise.all(
      ["kept", "refused", "without-device"].map((outcome) =>
        operator.metric(`restock_boot_pods_total{outcome="${outcome}"}`),
      ),
    );
  }

  test("a reboot that keeps four pods says so, in an Event and in the metrics", async (t) => {
    const jobs = ["a", "b", "c", "d"];
    const operator = await runningJobs(t, jobs);
    await machine.powerOff();
    const standIn = await standInFor(t, machine, { resources: ["*"], asUnit: true });
    await machine.startKubelet(await admittingOnceListed(t, machine, standIn));
    await reportOn(machine);
    await startDevicePlugin(TPU, 4);
    for (const name of jobs) assert.deepEqual(await machine.startsSoon(name, 1), [true]);
    assert.deepEqual(await costSoFar(operator, 1), [4, 0, 0]);
    assert.equal(await operator.metric('restock_device_nodes{reimage="true",reboot="true"}'), 1);
    const [event] = await eventually(async () => {
      const events = await fleet.events(NODE, "BootFinished");
      return events.length > 0 && events;
    });
    assert.match(event.message, /devices were back \d+ s after .* 4 kept, 0 refused, 0 possibly/);
  });

  test("a reimage that refuses three pods says so, and the next boot does not count them again", async (t) => {
    const operator = await runningJobs(t, ["a", "b", "c"]);
    await machine.reimage(await admittingOnceStripped(t, machine, TPU));
    for (const name of ["a", "b", "c"]) await assertRefused(name);
    // As a StatefulSet does at once.
    await fleet.deletePod("c");
    await startDevicePlugin(TPU, 4);
    assert.deepEqual(await costSoFar(operator, 1), [0, 3, 0]);

    await machine.reimage(await admittingOnceStripped(t, machine, TPU));
    await startDevicePlugin(TPU, 4);
    assert.deepEqual(await costSoFar(operator, 2), [0, 3, 0]);
  });

  test("a node that comes back short stays gated and says so, until it is accepted", async (t) => {
    await runningJobs(t, []);
    await fleet.editPolicy("all-plugins", { gate: {} });
    await fleet.statusOf("all-plugins");
    await machine.reimage();
    await startDevicePlugin(TPU, 3);
    await fleet.valueBecomes(NODE, TPU, "3/3");
    await fleet.settle();
    const status = await restock(cluster.kubeconfig, ["status", NODE]);
    assert.deepEqual([status.code, await fleet.gated(NODE)], [1, true]);
    const [, command] = /acme.io\/tpu: 3 of 4 allocatable; .* run restock (.*)/.exec(status.stdout);
    const accepted = await restock(cluster.kubeconfig, [...command.split(" "), "--yes"]);
    assert.deepEqual(
      [accepted.code, accepted.stdout],
      [0, `${NODE}: ${TPU} had 4; restock accepts the 3 that it has now\n`],
    );
    await becomes(() => fleet.gated(NODE), false);
    assert.equal((await restock(cluster.kubeconfig, ["wait", NODE, "--timeout=30"])).code, 0);
  });

  test("on a recreated Node the pod is refused, and the node waits for its plugin", async (t) => {
    await runningJobs(t, ["a"]);
    await machine.powerOff({ wipe: true });
    await fleet.deleteNode(NODE);
    await nextSecond();
    await machine.startKubelet(await admittingOnceStripped(t, machine, TPU));
    await assertRefused("a");
    await fleet.statusOf("all-plugins", ({ waitingNodes }) => waitingNodes === 1);
    await startDevicePlugin(TPU, 4);
    await fleet.statusOf("all-plugins", ({ readyNodes }) => readyNodes === 1);
  });

  test(
    "with the guard, the pod is refused after a reimage while restock is down",
    needs("MutatingAdmissionPolicy"),
    async (t) => {
      await setGuard(cluster, true);
      await (await runningJobs(t, ["a"])).stop();
      await machine.reimage(await admittingOnceStripped(t, machine, TPU));
      await assertRefused("a");
    },
  );
});
