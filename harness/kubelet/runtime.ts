import { createHash } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { IMAGE } from "../objects.ts";
import { must, start } from "../processes.ts";
import { containerRuntime, debianEnv } from "../tools.ts";
import { eventually, succeeds } from "../wait.ts";
import { dial, grpcCall, strings } from "./grpc.ts";

const SOCKET = "/run/containerd/containerd.sock";
const SANDBOX_READY = 0;
const CONTAINER_RUNNING = 1;

const callRuntime = async (method, fields) =>
  grpcCall(await dial(SOCKET), `/runtime.v1.RuntimeService/${method}`, fields);

/**
 * What a starting kubelet would be told. containerd now and then fails to record an exit until a retry, a second or two
 * after the task has gone, and a kubelet that is told of a running container admits its pod without asking for devices.
 */
async function reportsNothingRunning() {
  const inState = (state) => [[1, [[2, [[1, state]]]]]];
  const lists = await Promise.all([
    callRuntime("ListPodSandbox", inState(SANDBOX_READY)),
    callRuntime("ListContainers", inState(CONTAINER_RUNNING)),
  ]);
  return lists.every((list) => list.length === 0);
}

/** An image archive of a static busybox. It is the sandbox image too, so nothing is ever pulled. */
export async function busyboxArchive(root, folder) {
  const at = (...parts) => join(folder, "busybox", ...parts);
  mkdirSync(at("rootfs/bin"), { recursive: true });
  copyFileSync(["bin", "usr/bin"].map((bin) => join(root, bin, "busybox")).find(existsSync), at("rootfs/bin/busybox"));
  await must("tar", ["-cf", at("layer.tar"), "-C", at("rootfs"), "bin"]);
  const digest = createHash("sha256")
    .update(readFileSync(at("layer.tar")))
    .digest("hex");
  const documents = {
    "image.json": {
      os: "linux",
      architecture: process.arch === "x64" ? "amd64" : process.arch,
      config: { Entrypoint: ["/bin/busybox", "sleep", "1000000"] },
      rootfs: { type: "layers", diff_ids: [`sha256:${digest}`] },
    },
    "manifest.json": [{ RepoTags: [IMAGE], Config: "image.json", Layers: ["layer.tar"] }],
  };
  for (const [name, content] of Object.entries(documents)) writeFileSync(at(name), JSON.stringify(content));
  await must("tar", ["-cf", at("image.tar"), "-C", at(), "layer.tar", ...Object.keys(documents)]);
  return at("image.tar");
}

/** Starts containerd, set up to need neither cgroups nor overlayfs. */
export async function startRuntime(folder) {
  const root = containerRuntime();
  const env = debianEnv(root);
  const ctr = (...args) => must("ctr", ["--namespace", "k8s.io", ...args], { env });

  const runc = join(folder, "runc-rootless");
  writeFileSync(runc, '#!/bin/sh\nexec runc --rootless=true "$@"\n', { mode: 0o755 });
  mkdirSync(join(folder, "cni"));
  const ipam = { type: "host-local", ranges: [[{ subnet: "203.0.113.0/24" }]], routes: [{ dst: "0.0.0.0/0" }] };
  writeFileSync(
    join(folder, "cni/test.conflist"),
    JSON.stringify({ name: "test", cniVersion: "0.4.0", plugins: [{ type: "ptp", ipam }] }),
  );
  const cri = 'plugins."io.containerd.grpc.v1.cri"';
  const config = [
    "version = 2",
    'disabled_plugins = ["io.containerd.internal.v1.opt"]',
    `[${cri}]`,
    `sandbox_image = "${IMAGE}"`,
    ...["disable_cgroup", "disable_apparmor", "restrict_oom_score_adj"].map((setting) => `${setting} = true`),
    `[${cri}.cni]`,
    `bin_dir = "${join(root, "usr/lib/cni")}"`,
    `conf_dir = "${join(folder, "cni")}"`,
    `[${cri}.containerd]`,
    'snapshotter = "native"',
    `[${cri}.containerd.runtimes.runc]`,
    'runtime_type = "io.containerd.runc.v2"',
    `options.BinaryName = "${runc}"`,
  ];
  writeFileSync(join(folder, "containerd.toml"), config.join("\n"));
  start("containerd", ["--config", join(folder, "containerd.toml")], { env, log: join(folder, "containerd.log") });
  await eventually(() => existsSync(SOCKET) && ctr("version"));

  const importImage = (archive) => ctr("images", "import", "--snapshotter", "native", archive);
  await importImage(await busyboxArchive(root, folder));
  return {
    env,
    importImage,
    /** The script through which containerd's shims call runc. */
    runc,

    killContainers() {
      const patienceEndsAt = performance.now() + 5000;
      return eventually(async () => {
        const tasks = (await ctr("tasks", "list"))
          .trim()
          .split("\n")
          .slice(1)
          .map((row) => row.split(/\s+/));
        const alive = tasks.filter(([, pid, state]) => state !== "STOPPED" && Number(pid) > 0);
        for (const [, pid] of alive) process.kill(Number(pid), "SIGKILL");
        if (alive.length > 0 || (tasks.length > 0 && performance.now() < patienceEndsAt)) return false;
        // A task whose start was cut short by the kubelet's end has nobody to collect it.
        await Promise.allSettled(tasks.map(([id]) => ctr("tasks", "delete", "--force", id)));
        return reportsNothingRunning();
      });
    },

    /** Leaves no trace of any pod, as on a new disk. A kubelet collects dead sandboxes only after its first minute. */
    removePods: () =>
      succeeds(async () => {
        const listed = await ctr("containers", "list", "--quiet", 'labels."io.cri-containerd.kind"==sandbox');
        const sandboxes = listed.split("\n").filter(Boolean);
        await Promise.all(sandboxes.map((id) => callRuntime("RemovePodSandbox", strings(id))));
        rmSync("/var/log/pods", { recursive: true, force: true });
      }),
  };
}
