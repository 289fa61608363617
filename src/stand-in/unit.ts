// The systemd unit that starts the stand-in before the kubelet.
import { existsSync, lstatSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";

/** Those of kubeadm and most clouds, k3s, RKE2, k0s and MicroK8s. systemd ignores the ones that a node lacks. */
const KUBELET_UNITS = [
  "kubelet",
  "k3s",
  "k3s-agent",
  "rke2-server",
  "rke2-agent",
  "k0sworker",
  "k0scontroller",
  "snap.microk8s.daemon-kubelite",
].map((name) => `${name}.service`);

export const UNIT_FOLDER = "/etc/systemd/system";
export const WANTS = "multi-user.target.wants";
/** The name under which the docs install it by hand. */
export const HAND_UNIT = "restock-stand-in.service";

/** The longest that the kubelet waits for the stand-in to listen. */
const WAIT_SECONDS = 30;

/** The unit tells the stand-in which file ends that wait, and which link makes systemd run it at a boot. */
export const READY_FILE_VARIABLE = "RESTOCK_READY_FILE";
const LINK_VARIABLE = "RESTOCK_UNIT_LINK";

/** The words that start the stand-in. A single executable has no script, and the package has a small one just for this. */
export function standInProgram(): string[] {
  if (process.getBuiltinModule("node:sea").isSea()) return [process.execPath];
  const script = realpathSync(process.argv[1] ?? "");
  return [process.execPath, [join(script, "../restock-stand-in.js")].find((path) => existsSync(path)) ?? script];
}

/** The unit that runs this process. */
export class Unit {
  readonly #program = standInProgram();

  private constructor(private readonly link: string) {}

  /** Undefined in a run by hand. */
  static ofThisProcess(): Unit | undefined {
    const link = process.env[LINK_VARIABLE];
    return link ? new Unit(link) : undefined;
  }

  /** Whether the link, the unit's file and the program are all there for the next boot. */
  isEnabled = (): boolean => [this.link, ...this.#program].every((path) => existsSync(path));

  /** Whether it was written or enabled after this file was made. */
  wasSetUpAfter = (path: string): boolean =>
    !this.isEnabled() || Math.max(lstatSync(this.link).ctimeMs, statSync(this.link).ctimeMs) > statSync(path).ctimeMs;
}

export interface UnitOptions {
  /** The program and its arguments. */
  readonly command: readonly string[];
  /** One more than the usual. */
  readonly kubeletUnit: string | undefined;
  readonly devicePluginsDir: string;
  readonly usesNetwork: boolean;
  /** For the chart's unit: the file without which it is idle, and the folder for its report. */
  readonly ofPod?: { readonly installed: string; readonly reportFolder: string };
}

export const isServiceName = (name: string): boolean =>
  name.length <= 255 && /^[\w:.-]+(@[\w:.-]+)?\.service$/.test(name);

const CONTROL = /[^ -~\u{80}-\u{10ffff}]/gu;

/** One word of a setting. systemd would split it at spaces, and expand `%` and backslashes. */
function word(text: string): string {
  if (/^[\w/.=:@*+,-]+$/.test(text)) return text;
  const escaped = text
    .replace(/["\\]/g, "\\$&")
    .replaceAll("%", "%%")
    .replace(CONTROL, (char) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`);
  return `"${escaped}"`;
}

/** systemd makes a state directory that is missing, as it is after a reimage, but only under /var/lib. */
function writable(folder: string): string {
  if (folder.match(CONTROL))
    throw new Error("systemd cannot make a folder writable whose path has a control character");
  const [, state] = /^\/var\/lib\/([\w./-]+)$/.exec(folder) ?? [];
  return state ? `StateDirectory=${state}\nStateDirectoryMode=0750` : `ReadWritePaths=${word(`-${folder}`)}`;
}

export function unitFor({ command, kubeletUnit, devicePluginsDir, usesNetwork, ofPod }: UnitOptions): string {
  const [program = ""] = command;
  if (/["'\\]/.test(program) || program.match(CONTROL))
    throw new Error(`systemd runs no program with a quote, a backslash or a control character in its path: ${program}`);
  // systemd expands `$` in the arguments, but not in the program's path.
  const words = command.map((each, index) => word(index === 0 ? each : each.replaceAll("$", () => "$$")));
  const [conditions, reportFolder] = ofPod
    ? [
        `RequiresMountsFor=${ofPod.installed}
# A pod of restock's chart installed this. It is idle once that pod has gone, or beside a unit that was installed by hand.
ConditionPathExists=${ofPod.installed}
ConditionPathExists=!${UNIT_FOLDER}/${HAND_UNIT}
`,
        `\nReadWritePaths=${ofPod.reportFolder}`,
      ]
    : ["", ""];
  return `[Unit]
Description=restock stand-in for device plugins at boot
Before=${[...new Set(KUBELET_UNITS.concat(kubeletUnit ?? []))].join(" ")}
# On AKS this mounts the kubelet's folder.
After=bind-mount.service
${conditions}
[Service]
ExecStart=${words.join(" ")}
RuntimeDirectory=restock-stand-in
Environment=${READY_FILE_VARIABLE}=%t/restock-stand-in/ready
Environment=${LINK_VARIABLE}=${UNIT_FOLDER}/${WANTS}/%n
# The kubelet waits until the stand-in listens or has ended, for ${WAIT_SECONDS} s at most. A slower stand-in goes on all the same.
ExecStartPost=-/usr/bin/env timeout ${WAIT_SECONDS} sh -c 'while [ ! -e "$$${READY_FILE_VARIABLE}" ] && kill -0 "$$MAINPID"; do sleep 0.05; done'
TimeoutStartSec=0
TimeoutStopSec=5s
# Once a boot, and not again when the kubelet restarts.
RemainAfterExit=yes
# Killing it while it is connected can cut a real plugin off.
OOMScoreAdjust=-999
# It may have only milliseconds to answer the kubelet, while the whole node is starting. Nice alone does nothing once
# each service has a CPU share of its own.
Nice=-10
CPUWeight=1000

# It runs as root, who owns the kubelet's files, but with no capability and one writable folder.
CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
${writable(devicePluginsDir)}${reportFolder}
ProtectHome=read-only
UMask=0077
RestrictAddressFamilies=${usesNetwork ? "AF_UNIX AF_INET AF_INET6" : "AF_UNIX"}
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
LockPersonality=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
`;
}
