import { join } from "node:path";

export const DEFAULT_PLUGINS_DIR = "/var/lib/kubelet/device-plugins";

export type Paths = ReturnType<typeof pathsOf>;

export const pathsOf = (plugins: string) => ({
  plugins,
  checkpoint: join(plugins, "kubelet_internal_checkpoint"),
  kubelet: join(plugins, "kubelet.sock"),
  /** A starting kubelet deletes the sockets in its folder, but not those in a subfolder. */
  own: join(plugins, "restock-stand-in"),
  registry: join(plugins, "../plugins_registry"),
  podResources: join(plugins, "../pod-resources/kubelet.sock"),
});
