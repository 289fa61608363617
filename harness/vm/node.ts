// A node with a kernel and a systemd of its own. It is emulated, and so many times slower than a real one.
import { createReadStream, readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { fleetOf } from "../fleet.ts";
import { NODE_NAME } from "../kubelet/isolation.ts";
import { busyboxArchive } from "../kubelet/runtime.ts";
import { conditionIn } from "../objects.ts";
import { freePort, hasExited, must, start, stop } from "../processes.ts";
import { containerRuntime, debianEnv, emulator } from "../tools.ts";
import { eventually } from "../wait.ts";
import { ADDRESS, GATEWAY, NETWORK, nodeImage, SHELL_PORT } from "./image.ts";

export const SLOWLY = { timeoutMs: 300_000, everyMs: 500 };

const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** Boots a new node, and joins it to an isolated cluster. Its kubelet reaches the API server through `proxy`. */
export async function startEmulatedNode(cluster, proxy) {
  const [image, tools, port] = [nodeImage(), emulator(), await freePort()];
  const [disk, consoleLog] = ["disk", "console.log"].map((name) => join(cluster.folder, name));
  await must("cp", ["--sparse=always", join(image, "disk"), disk]);
  const flags = [
    ["-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2G", "-nodefaults", "-display", "none", "-no-reboot"],
    // The firmware may be among the unpacked packages, or installed on this machine.
    [tools, "/"].flatMap((root) => ["qemu", "seabios"].flatMap((name) => ["-L", join(root, "usr/share", name)])),
    ["-kernel", join(image, "kernel"), "-append", "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet"],
    ["-drive", `file=${disk},format=raw,if=none,id=disk`, "-device", "nvme,drive=disk,serial=disk"],
    ["-netdev", `user,id=net,net=${NETWORK},hostfwd=tcp:127.0.0.1:${port}-${ADDRESS}:${SHELL_PORT}`],
    ["-device", "virtio-net-pci,netdev=net,romfile=", "-serial", "stdio"],
  ].flat();
  const env = { ...debianEnv(tools), QEMU_MODULE_DIR: join(tools, "usr/lib/x86_64-linux-gnu/qemu") };
  let machine = null;

  /** Runs a script, which must succeed, and gives its output. */
  async function run(script, { input = [], timeoutMs = SLOWLY.timeoutMs } = {}) {
    const socket = connect({ port, host: "127.0.0.1", allowHalfOpen: true, signal: AbortSignal.timeout(timeoutMs) });
    socket.write(`bash -ec ${quoted(script)}; printf '\\n%s' $?; exit\n`);
    Readable.from(input).pipe(socket);
    const answer = await text(socket);
    if (!answer.endsWith("\n0")) throw new Error(`On the emulated node:\n$ ${script}\n${answer}`);
    return answer.slice(0, -2);
  }

  async function powerOn() {
    machine = start("qemu-system-x86_64", flags, { env, log: consoleLog });
    await eventually(() => hasExited(machine) || run("true", { timeoutMs: 5000 }).then(() => true), SLOWLY);
    if (hasExited(machine))
      throw new Error(`The emulator has ended:\n${readFileSync(consoleLog, "utf8").slice(-2000)}`);
  }

  const node = {
    run,
    powerOn,
    write: (path, content) => run(`mkdir -p "$(dirname ${quoted(path)})"; cat > ${quoted(path)}`, { input: content }),
    copy: (file, path) => node.write(path, createReadStream(file)),
    /** As `systemctl reboot`, up to the moment at which the machine would start again. */
    async shutDown() {
      // The shell may be ended before it has answered.
      await run("systemctl reboot", { timeoutMs: 30_000 }).catch(() => {});
      await eventually(() => hasExited(machine), SLOWLY);
    },
    cutPower: () => stop(machine),
    /** For whoever has to explain a failure. */
    journal: () =>
      run("journalctl -b -n 40 -u 'restock-stand-in*'; journalctl -b -n 15 -u kubelet", { timeoutMs: 30_000 }).catch(
        () => readFileSync(consoleLog, "utf8").slice(-4000),
      ),
  };

  await powerOn();
  const busybox = createReadStream(await busyboxArchive(containerRuntime(), cluster.folder));
  await run("systemctl start containerd; ctr --namespace k8s.io images import -", { input: busybox });
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    "current-context": "node",
    contexts: [{ name: "node", context: { cluster: "proxy" } }],
    clusters: [{ name: "proxy", cluster: { server: proxy.address.server.replace("127.0.0.1", GATEWAY) } }],
  };
  await node.write("/etc/kubernetes/kubelet.conf", JSON.stringify(kubeconfig));
  const forwarder = `[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd ${GATEWAY}:${cluster.port}\n`;
  await node.write("/etc/systemd/system/api.service", forwarder);
  await run("systemctl daemon-reload; systemctl start api.socket kubelet");
  await eventually(async () => conditionIn(await fleetOf(cluster).node(NODE_NAME), "Ready").status === "True", SLOWLY);
  return node;
}
