// A device plugin that runs in a DaemonSet's pod on the emulated node.
import { join } from "node:path";
import { build } from "esbuild";
import { DAEMON_SETS } from "../api.ts";
import { PLUGIN_FOLDER } from "../kubelet/device-plugin.ts";
import { container, daemonSetObject } from "../objects.ts";

/** The only image is a busybox, so the pod borrows the host's Node.js. */
export async function deployPlugin({ api }, node, resource, count) {
  const contents = `
    import { PLUGIN_KINDS } from "./plugin-kinds.ts";
    await PLUGIN_KINDS.watcher(${JSON.stringify(resource)}, ${count}, { everyMs: 1000 });`;
  const stdin = { contents, resolveDir: join(import.meta.dirname, "../kubelet") };
  const { outputFiles } = await build({ stdin, bundle: true, platform: "node", format: "esm", write: false });
  await node.write("/opt/plugin.mjs", outputFiles[0].text);
  const mounts = { host: "/", sockets: PLUGIN_FOLDER };
  const command = ["/bin/busybox", "chroot", "/host", "/usr/local/bin/node", "/opt/plugin.mjs"];
  const volumeMounts = Object.entries(mounts).map(([name, path]) => ({ name, mountPath: join("/host", path) }));
  await api.create(
    DAEMON_SETS,
    daemonSetObject("plugin", {
      hostNetwork: true,
      tolerations: [{ operator: "Exists" }],
      automountServiceAccountToken: false,
      volumes: Object.entries(mounts).map(([name, path]) => ({ name, hostPath: { path } })),
      containers: [container("main", {}, { command, volumeMounts })],
    }),
  );
}
