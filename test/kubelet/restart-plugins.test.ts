// `recovery.restartPlugins`, with the real kubelet and DaemonSet controller.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { DAEMON_SETS, PODS } from "../../harness/api.ts";
import { CONTROLLER_RULES, RECOVERY_RULES } from "../../harness/control-plane.ts";
import { devicePlugin } from "../../harness/kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../../harness/kubelet/isolation.ts";
import { container, daemonSetObject, GPU, MOUNTS_PLUGIN_FOLDER } from "../../harness/objects.ts";
import { operatorFor } from "../../harness/operator.ts";
import { becomes, eventually, succeeds } from "../../harness/wait.ts";
import { withMachine } from "../support/kubelet/suite.ts";

await withMachine({}, (machine) => {
  const { cluster, api, fleet } = machine;

  /** A plugin that registers once, when its container starts. The container says so by connecting to this process. */
  async function deployPlugin(t) {
    const plugin = devicePlugin(GPU, 2);
    const server = createServer((socket) => {
      socket.on("error", () => {}).unref();
      void succeeds(plugin.register);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close());
    const script = `/bin/busybox sleep 86400 | /bin/busybox nc 127.0.0.1 ${server.address().port}`;
    await api.create(
      DAEMON_SETS,
      daemonSetObject("plugin", {
        ...MOUNTS_PLUGIN_FOLDER,
        nodeSelector: { pool: "gpu" },
        hostNetwork: true,
        terminationGracePeriodSeconds: 0,
        automountServiceAccountToken: false,
        containers: [container("main", {}, { command: ["/bin/busybox", "sh", "-c", script] })],
      }),
    );
  }

  test("a plugin that has lost its registration is left alone for five minutes, then restarted, and the value returns", async (t) => {
    await cluster.grant("restock", [...CONTROLLER_RULES, ...RECOVERY_RULES]);
    await machine.reset();
    await deployPlugin(t);
    await fleet.valueBecomes(NODE, GPU, "2/2", { timeoutMs: 90_000 });
    await machine.runPod("train", { requests: { [GPU]: 1 } });
    const pluginPods = async () =>
      (await api.list(`${PODS}?labelSelector=app%3Dplugin`)).map(({ metadata }) => metadata.name);
    const [original] = await pluginPods();
    await fleet.addPolicy("gpu", {
      devicePlugins: [{ name: GPU, daemonSet: "default/plugin" }],
      recovery: { restartPlugins: true },
    });
    // The pod and the node are old enough from the start, so only the name's absence is being timed.
    const operator = await operatorFor(t, cluster, { clockShiftSeconds: 1000 });
    await fleet.conditionBecomes(NODE, "ExtendedResourcesReady", "True");

    await machine.restartKubelet();
    await fleet.valueBecomes(NODE, GPU, "0/0");
    await succeeds(async () =>
      assert.match(
        (await fleet.problemOf("gpu", "ResourceMissing")).message,
        /has been running since .* has reported no device/,
      ),
    );
    const passMinutes = async (count) => {
      for (let minute = 0; minute < count; minute++) await operator.passMinute();
      await fleet.label(NODE, { touched: String(performance.now()) });
      await fleet.settle();
    };
    await passMinutes(2);
    assert.deepEqual(await pluginPods(), [original]);

    // With this timeout the node still counts as starting, however long the plugin has been silent.
    await fleet.editPolicy("gpu", { gate: { timeoutSeconds: 7200 } });
    await passMinutes(4);
    assert.deepEqual(await pluginPods(), [original]);

    await fleet.editPolicy("gpu", { gate: null });
    await fleet.valueBecomes(NODE, GPU, "2/2", { timeoutMs: 90_000 });
    assert.ok(!(await pluginPods()).includes(original));
    await becomes(() => operator.metric('restock_plugin_restarts_total{daemonset="default/plugin"}'), 1);
    await eventually(async () => (await fleet.events(NODE, "PluginRestarted")).length === 1);
    await machine.assertUnharmed("train");
  });
});
