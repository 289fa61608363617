import assert from "node:assert/strict";
import { test } from "node:test";
import { DAEMON_SETS, NODES, PODS } from "../../harness/api.ts";
import { setGuard } from "../../harness/guard.ts";
import { GUARD_FLAGS } from "../../harness/helm.ts";
import { startDevicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { admittingOnceStripped } from "../../harness/kubelet/hold.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { needs } from "../../harness/lanes.ts";
import { DONGLE, daemonSetObject, GATE, GPU, recordsIn, valueIn, values } from "../../harness/objects.ts";
import { operatorFor, startOperator } from "../../harness/operator.ts";
import { becomes } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

const GUARD = needs("MutatingAdmissionPolicy");

await withMachine({ flags: GUARD_FLAGS }, (machine) => {
  const { cluster, api, fleet } = machine;

  /** restock records the node and is then stopped, which leaves only the guard. */
  async function unattendedPod(guarded, resource, { gate = undefined } = {}) {
    await setGuard(cluster, guarded, { gateNewNodes: gate !== undefined });
    await machine.reset();
    await startDevicePlugin(GPU, 2);
    await fleet.valueBecomes(NODE, GPU, "2/2");
    await fleet.addPolicy("gpu", { advertise: [{ name: DONGLE, quantity: 4 }], devicePlugins: [{ name: GPU }], gate });
    const operator = await startOperator(cluster);
    await fleet.valueBecomes(NODE, DONGLE, "4/4");
    await fleet.statusOf("gpu", ({ confirmedPlugins }) => confirmedPlugins.includes(GPU));
    await operator.stop();
    await machine.runPod("job", { requests: { [resource]: 1 } });
  }

  /** The request of a kubelet that zeroes extended resources as it registers. Gives what was stored. */
  const zeroAsKubelet = async () =>
    valueIn(
      await api.strategicPatch(
        `${NODES}/${NODE}/status`,
        { status: values({ [DONGLE]: 0 }) },
        { as: cluster.tokens[`system:node:${NODE}`] },
      ),
      DONGLE,
    );

  test(
    "with the guard, a zero for an advertised name is never stored and the pod survives a restart",
    GUARD,
    async () => {
      await unattendedPod(true, DONGLE);
      assert.equal(await zeroAsKubelet(), "4/4");
      await machine.restartKubelet();
      await machine.assertUnharmed("job");
    },
  );

  test(
    "with the guard, a pod on a reimaged node is refused, and the value returns with the plugin",
    GUARD,
    async (t) => {
      await unattendedPod(true, GPU);
      await machine.reimage(await admittingOnceStripped(t, machine, GPU));
      await machine.fateBecomes("job", `OutOf${GPU}`);
      assert.ok(!(await machine.starts("job")).includes(false));
      await startDevicePlugin(GPU, 2);
      await fleet.valueBecomes(NODE, GPU, "2/2");
    },
  );

  test(
    "with the guard, a recreated Node refuses its old pod, and takes no new one before its devices",
    GUARD,
    async (t) => {
      await unattendedPod(true, GPU, { gate: {} });
      await machine.powerOff({ wipe: true });
      await fleet.deleteNode(NODE);
      await machine.addPod("eager");
      await machine.startKubelet(await admittingOnceStripped(t, machine, GPU, { flags: ["--node-labels=pool=gpu"] }));
      await machine.fateBecomes("job", `OutOf${GPU}`);
      assert.ok(!(await machine.starts("job")).includes(false));
      assert.deepEqual([await fleet.value(NODE, GPU), await fleet.gated(NODE)], ["0/0", true]);

      // A newer pod that tolerates the gate shows that the scheduler has had its chance.
      const plugin = {
        tolerations: [{ key: GATE, operator: "Exists" }],
        nodeSelector: { pool: "gpu" },
        hostNetwork: true,
      };
      await api.create(DAEMON_SETS, daemonSetObject("plugin", { ...plugin, terminationGracePeriodSeconds: 0 }));
      t.after(() => api.delete(`${DAEMON_SETS}/plugin`));
      await becomes(async () => (await api.list(`${PODS}?labelSelector=app=plugin`))[0].status.phase, "Running");
      await operatorFor(t, cluster);
      await fleet.problemOf("gpu", "ResourceMissing");
      assert.equal((await fleet.pod("eager")).spec.nodeName, undefined);

      await startDevicePlugin(GPU, 2);
      await machine.fateBecomes("eager", "Running");
      await fleet.statusOf("gpu", ({ readyNodes, problems }) => readyNodes === 1 && problems.length === 0);
      // Only the DaemonSet's pod selects on a label.
      assert.ok(!recordsIn(await fleet.node(NODE)).includes("restock.dev/labels-in-use"));
    },
  );

  test("without the guard, the zero is stored and the restart kills the pod", async () => {
    await unattendedPod(false, DONGLE);
    assert.equal(await zeroAsKubelet(), "0/0");
    await machine.restartKubelet();
    await machine.fateBecomes("job", `OutOf${DONGLE}`);
  });

  test("without the guard, the pod on a reimaged node starts without its device", async () => {
    await unattendedPod(false, GPU);
    await becomes(() => machine.starts("job"), [true]);
    await machine.reimage();
    await becomes(() => machine.starts("job"), [true, false], { timeoutMs: 60_000 });
  });
});
