// The plugin of one play. While it is let, it registers as soon as a kubelet listens. As a DaemonSet's, it also lives
// only as long as that pod's container, which holds a connection to this process for just that purpose.
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout } from "node:timers/promises";
import { DAEMON_SETS, ignore } from "../api.ts";
import { devicePlugin, PLUGIN_FOLDER } from "../kubelet/device-plugin.ts";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { container, daemonSetObject, GPU } from "../objects.ts";

const NAME = "plugin";

const daemonSet = (port) =>
  daemonSetObject(NAME, {
    hostNetwork: true,
    nodeName: NODE,
    priorityClassName: "system-node-critical",
    tolerations: [{ operator: "Exists" }],
    terminationGracePeriodSeconds: 0,
    automountServiceAccountToken: false,
    volumes: [{ name: "sockets", hostPath: { path: PLUGIN_FOLDER } }],
    containers: [
      container(
        "main",
        {},
        {
          command: ["/bin/busybox", "sh", "-c", `/bin/busybox sleep 86400 | /bin/busybox nc 127.0.0.1 ${port}`],
          volumeMounts: [{ name: "sockets", mountPath: PLUGIN_FOLDER }],
        },
      ),
    ],
  });

export async function startPlugin({ api }, { devices, pluginRunsAs }) {
  const plugin = devicePlugin(GPU, devices);
  const containers = new Set();
  const lifeline = createServer((socket) => {
    containers.add(socket);
    socket.on("error", () => {}).on("close", () => containers.delete(socket));
    socket.resume();
  });
  if (pluginRunsAs === "pod") {
    await once(lifeline.listen(0, "127.0.0.1"), "listening");
    await api.create(DAEMON_SETS, daemonSet(lifeline.address().port));
  }

  let isHeldBack = false;
  let isOver = false;
  async function supervise() {
    for (; !isOver; await setTimeout(10)) {
      if (isHeldBack || (pluginRunsAs === "pod" && containers.size === 0)) plugin.stop();
      // It fails for as long as no kubelet listens.
      else if (!plugin.isRegistered()) await plugin.register().catch(() => {});
    }
    plugin.stop();
  }
  const supervised = supervise();

  return {
    isRegistered: plugin.isRegistered,
    healthy: plugin.healthy,
    lose: plugin.lose,
    /** What the node shows once the kubelet has reported it. */
    value: () => `${devices}/${plugin.healthy()}`,
    holdBack: () => (isHeldBack = true),
    release: () => (isHeldBack = false),
    async stop() {
      isOver = true;
      await supervised;
      lifeline.close();
      await api.delete(`${DAEMON_SETS}/${NAME}`).catch(ignore(404));
    },
  };
}
