// A kubelet rewrites kernel settings, cgroups and fixed folders, so it runs only inside private namespaces.
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, readlinkSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { containerRuntime, debianEnv, kubernetes } from "../tools.ts";

export const NODE_NAME = "node-1";
export const NODE_IP = "192.0.2.1";
export const SERVICE_IP = "198.51.100.1";

const NAMESPACES = ["mnt", "net", "pid", "uts"];
const namespaces = () => NAMESPACES.map((kind) => readlinkSync(`/proc/self/ns/${kind}`));

/** The values that the kubelet insists on. Finding them already set, it writes none. */
const TUNABLES = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

export const lacksRoot = () => process.getuid() !== 0;

/** Runs this program again inside new namespaces, and ends with it. When it ends, the kernel ends all that it started. */
function reenter() {
  kubernetes("kubelet");
  containerRuntime();
  const folder = mkdtempSync(join(tmpdir(), "restock-"));
  const flags = ["--mount", "--net", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"];
  // The shell is process 1, and reaps the containers' orphans.
  const node = [process.execPath, ...new Set(["--import=tsx", ...process.execArgv])];
  const command = ["sh", "-c", '"$@"; exit $?', "sh", ...node, ...process.argv.slice(1)];
  const env = { ...process.env, RESTOCK_HOST_NAMESPACES: namespaces().join(), RESTOCK_ISOLATED_FOLDER: folder };
  const { status, error } = spawnSync("unshare", [...flags, ...command], { stdio: "inherit", env });
  rmSync(folder, { recursive: true, force: true });
  if (error) throw error;
  process.exit(status ?? 1);
}

/** Returns only inside the namespaces, with the host's settings out of reach. Gives a scratch folder. */
export function isolate() {
  const { RESTOCK_HOST_NAMESPACES: host, RESTOCK_ISOLATED_FOLDER: folder } = process.env;
  if (!host) reenter();
  if (namespaces().some((namespace) => host.split(",").includes(namespace)))
    throw new Error("refusing to run a kubelet in the host's namespaces");

  const exec = (program, ...args) => execFileSync(program, args, { env: debianEnv(containerRuntime()) });
  for (const path of [folder, "/run", "/var/lib", "/var/log"]) exec("mount", "-t", "tmpfs", "tmpfs", path);
  exec("mount", "--make-rshared", "/var/lib");
  for (const line of readFileSync("/proc/self/mounts", "utf8").split("\n")) {
    const [, path, type] = line.split(" ");
    if (type === "cgroup" || type === "cgroup2") exec("mount", "-o", "remount,bind,ro", path);
  }
  const cover = (name, text) => {
    const file = join(folder, name.replaceAll("/", "."));
    writeFileSync(file, `${text}\n`);
    exec("mount", "--bind", file, `/proc/sys/${name}`);
    return file;
  };
  for (const [name, value] of Object.entries(TUNABLES)) cover(name, value);
  const bootIdFile = cover("kernel/random/boot_id", crypto.randomUUID());

  writeFileSync("/proc/sys/kernel/hostname", NODE_NAME);
  exec("ip", "link", "set", "lo", "up");
  for (const address of [NODE_IP, SERVICE_IP]) exec("ip", "address", "add", `${address}/32`, "dev", "lo");
  return { folder, newBootId: () => writeFileSync(bootIdFile, `${crypto.randomUUID()}\n`) };
}
