// The three ways in which device plugins find a kubelet. Like most real ones, none notices that the kubelet has hung up.
import { existsSync, mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { devicePlugin, PLUGIN_FOLDER } from "./device-plugin.ts";

const REGISTRY = join(PLUGIN_FOLDER, "../plugins_registry");

/** Listens at once. Registers as soon as it can, and again whenever `signOfKubelet` changes. */
async function registering(plugin, signOfKubelet, { everyMs = 20 } = {}) {
  await plugin.listen();
  let isOver = false;
  async function supervise() {
    for (let known = null; !isOver; await setTimeout(everyMs)) {
      if (known === signOfKubelet()) continue;
      known = await plugin.register().then(signOfKubelet, () => null);
    }
  }
  const supervised = supervise();
  return {
    socket: plugin.socket,
    async stop() {
      isOver = true;
      await supervised;
      plugin.stop();
    },
  };
}

export const PLUGIN_KINDS = {
  /** Registers again when there is a new `kubelet.sock`. */
  watcher: (resource, count, options = {}) =>
    registering(
      devicePlugin(resource, count),
      () => statSync(join(PLUGIN_FOLDER, "kubelet.sock"), { throwIfNoEntry: false })?.ctimeMs,
      options,
    ),

  /** Registers again when its own socket has been removed. */
  poller(resource, count) {
    const plugin = devicePlugin(resource, count);
    return registering(plugin, () => existsSync(plugin.socket));
  },

  /** Only listens, in the folder where the kubelet looks for plugins. */
  async registry(resource, count) {
    mkdirSync(REGISTRY, { recursive: true });
    const plugin = devicePlugin(resource, count, { folder: REGISTRY });
    await plugin.listen();
    return plugin;
  },
};
