import { readFileSync } from "node:fs";
import { join } from "node:path";

export const DEFAULT_PLUGINS_DIR = "/var/lib/kubelet/device-plugins";

export type Paths = ReturnType<typeof pathsOf>;

/** The kubelet's `--root-dir` moves none of these. `root` is that folder, if the user has given it. */
export const pathsOf = (plugins: string, root?: string) => ({
  plugins,
  root,
  checkpoint: join(plugins, "kubelet_internal_checkpoint"),
  kubelet: join(plugins, "kubelet.sock"),
  /** A starting kubelet deletes the sockets in its folder, but not those in a subfolder. */
  own: join(plugins, "restock-stand-in"),
});

/** The kubelet's `nodeInfo.bootID` comes from this file. */
export const readBootId = (): string => readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
