// The disk and the kernel of an emulated node: Debian with systemd, containerd, Node.js and the lane's kubelet.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { copyFileSync, mkdirSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { NODE_NAME, SERVICE_IP } from "../kubelet/isolation.ts";
import { lane } from "../lanes.ts";
import { IMAGE } from "../objects.ts";
import { cached, debianEnv, emulator, kubernetes, unpackDebian } from "../tools.ts";

/** On the emulator's own network. What the node sends to the gateway arrives on the loopback of the test. */
export const NETWORK = "203.0.113.0/24";
export const GATEWAY = "203.0.113.2";
export const ADDRESS = "203.0.113.15";
/** Whatever is sent to this port is run by a shell, as root. */
export const SHELL_PORT = 4000;

const PACKAGES = [
  ...["systemd", "systemd-sysv", "dbus", "containerd", "runc", "kmod", "iproute2", "libstdc++6", "libatomic1"],
  ...["base-files", "bash", "dash", "coreutils", "util-linux", "mount", "grep", "sed", "containernetworking-plugins"],
];
/** It can mount an NVMe disk with no initial RAM disk. */
const KERNEL = "linux-image-cloud-amd64";

const lines = (...each) => `${each.join("\n")}\n`;
const UNITS = "etc/systemd/system";

const FILES = {
  "etc/passwd": lines("root:x:0:0::/root:/bin/bash", "messagebus:x:101:101::/:/bin/false"),
  "etc/group": lines("root:x:0:", "messagebus:x:101:"),
  // As on most clouds, the host is not named as its Node.
  "etc/hostname": lines("ip-203-0-113-15"),
  "etc/hosts": lines("127.0.0.1 localhost"),
  "etc/resolv.conf": "",
  "etc/machine-id": lines("5".repeat(32)),
  "etc/modules-load.d/node.conf": lines("virtio_pci", "virtio_net", "overlay", "veth"),
  "etc/systemd/system.conf": lines("[Manager]", "DefaultTimeoutStopSec=5s"),
  "etc/containerd/config.toml": lines(
    "version = 2",
    '[plugins."io.containerd.grpc.v1.cri"]',
    `sandbox_image = "${IMAGE}"`,
    'cni.bin_dir = "/usr/lib/cni"',
  ),
  "etc/cni/net.d/pods.conflist": JSON.stringify({
    name: "pods",
    cniVersion: "0.4.0",
    plugins: [
      {
        type: "ptp",
        ipam: {
          type: "host-local",
          dataDir: "/run/cni-ipam",
          ranges: [[{ subnet: "192.0.2.0/24" }]],
          routes: [{ dst: "0.0.0.0/0" }],
        },
      },
    ],
  }),
  // What kube-proxy would do for the `kubernetes` Service. The service that goes with it needs the API server's port.
  [`${UNITS}/api.socket`]: lines("[Socket]", `ListenStream=${SERVICE_IP}:443`, "FreeBind=yes"),
  "etc/kubernetes/kubelet.json": JSON.stringify({
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    makeIPTablesUtilChains: false,
    imageGCHighThresholdPercent: 100,
    nodeStatusUpdateFrequency: "2s",
    nodeStatusReportFrequency: "5m",
  }),
  [`${UNITS}/network.service`]: lines(
    "[Unit]",
    "After=systemd-modules-load.service",
    "[Service]",
    "Type=oneshot",
    "RemainAfterExit=yes",
    ...[
      `address add ${ADDRESS}/24 dev eth0`,
      `address add ${SERVICE_IP}/32 dev lo`,
      "link set eth0 up",
      `route add default via ${GATEWAY}`,
    ].map((command) => `ExecStart=/bin/ip ${command}`),
  ),
  [`${UNITS}/kubelet.service`]: lines(
    "[Unit]",
    "After=network.service containerd.service",
    "ConditionPathExists=/etc/kubernetes/kubelet.conf",
    "[Service]",
    `ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.json --kubeconfig=/etc/kubernetes/kubelet.conf --hostname-override=${NODE_NAME} --node-ip=${ADDRESS}`,
    "Restart=always",
  ),
  [`${UNITS}/shell.socket`]: lines("[Socket]", `ListenStream=${SHELL_PORT}`, "Accept=yes"),
  [`${UNITS}/shell@.service`]: lines(
    "[Service]",
    "ExecStart=-/bin/bash",
    "StandardInput=socket",
    "StandardError=socket",
  ),
};

const LINKS = {
  ...Object.fromEntries(
    [
      "../network.service",
      "../kubelet.service",
      "../shell.socket",
      "../api.socket",
      "/lib/systemd/system/containerd.service",
    ].map((unit) => [`${UNITS}/multi-user.target.wants/${unit.split("/").at(-1)}`, unit]),
  ),
  // A power cut can leave an empty file there, and this containerd then never starts that pod again.
  "var/lib/cni": "/run",
  // It would wait for udev, which the node lacks.
  [`${UNITS}/serial-getty@ttyS0.service`]: "/dev/null",
};

function build(folder) {
  const root = join(folder, "root");
  const at = (path) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    return join(root, path);
  };
  for (const name of ["bin", "sbin", "lib", "lib64"]) {
    mkdirSync(at(`usr/${name}`));
    symlinkSync(`usr/${name}`, at(name));
  }
  unpackDebian(root, PACKAGES, { forAnotherMachine: true, bare: [KERNEL] });
  const [release] = readdirSync(at("lib/modules"));
  renameSync(at(`boot/vmlinuz-${release}`), join(folder, "kernel"));
  const env = debianEnv(emulator());
  execFileSync("kmod", ["-b", root, release], { env, argv0: "depmod" });
  copyFileSync(kubernetes("kubelet"), at("usr/local/bin/kubelet"));
  copyFileSync(process.execPath, at("usr/local/bin/node"));
  for (const [path, text] of Object.entries(FILES)) writeFileSync(at(path), text);
  for (const [path, target] of Object.entries(LINKS)) symlinkSync(target, at(path));
  execFileSync("mke2fs", ["-q", "-t", "ext4", "-d", root, join(folder, "disk"), "3G"], { env });
  rmSync(root, { recursive: true });
}

/** A folder with `kernel` and `disk`. The running Node.js goes into it, so that must be self-contained. */
export function nodeImage() {
  if (process.arch !== "x64") throw new Error("the emulated node is an amd64 machine, and takes this one's programs");
  emulator();
  const recipe = createHash("sha256")
    .update(JSON.stringify([FILES, LINKS, PACKAGES, process.version]))
    .digest("hex");
  return cached(["emulated node", `kubelet ${lane.version}`, recipe.slice(0, 8)], (folder, announce) => {
    announce();
    build(folder);
  });
}
