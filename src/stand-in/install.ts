// Puts the stand-in on a host, from the chart's pod. The program goes into the pod's own emptyDir, and the unit runs only
// while it is there. So deleting the pod uninstalls it.
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { messageOf } from "../model/text.ts";
import { DEFAULT_PLUGINS_DIR, readBootId } from "./paths.ts";
import { HAND_UNIT, standInProgram, UNIT_FOLDER, unitFor, WANTS } from "./unit.ts";

export const POD_UNIT = "restock-stand-in-helm.service";

export interface InstallOptions {
  /** Where the pod has the host's `etc`, the kubelet's `pod-resources`, and its emptyDir `program`. */
  readonly mounts: string;
  readonly podUid: string;
  readonly kubeletRootDir: string;
  readonly kubeletUnit?: string | undefined;
  readonly resources: readonly string[];
}

/** Where the program's files are, below the emptyDir. `installed` is written last, and holds that boot's ID. */
export const filesIn = (folder: string) => ({
  bin: join(folder, "bin"),
  node: join(folder, "bin/node"),
  script: join(folder, "bin/restock-stand-in.mjs"),
  installed: join(folder, "installed"),
  report: join(folder, "boot/report.json"),
});

/** The image's loader and libraries, so that the host's do not matter. It is read before any socket is open. */
const { sharedObjects } = process.report.getReport() as { sharedObjects: string[] };
const LIBRARIES = sharedObjects.filter((path) => path.startsWith("/"));
const LOADER = basename(LIBRARIES.find((path) => /\/ld-[^/]+$/.test(path)) ?? "");

function commandIn(folder: string): [string, ...string[]] {
  const { bin, node, script } = filesIn(folder);
  return [join(bin, LOADER), "--library-path", bin, node, script];
}

const isThere = (path: string): boolean => fs.lstatSync(path, { throwIfNoEntry: false }) !== undefined;

function flush(path: string): void {
  const file = fs.openSync(path, "r");
  fs.fsyncSync(file);
  fs.closeSync(file);
}

/** A power cut leaves the old file or the new one. */
function replace(path: string, text: string): void {
  const draft = join(dirname(path), `.${basename(path)}.new`);
  fs.writeFileSync(draft, text, { mode: 0o644, flush: true });
  fs.renameSync(draft, path);
  flush(dirname(path));
}

/** What the kernel says of the mount that holds a folder. */
function mountOf(folder: string): { isLost: boolean; isNoexec: boolean } {
  const path = `${fs.realpathSync(folder)}/`;
  const line = fs
    .readFileSync("/proc/self/mountinfo", "utf8")
    .split("\n")
    .map((text) => ({ text, at: join(text.split(" ")[4] ?? "none", "/") }))
    .filter(({ at }) => path.startsWith(at))
    .sort((a, b) => a.at.length - b.at.length)
    .at(-1)?.text;
  return {
    // GKE's Container-Optimized OS lays such an overlay over /etc.
    isLost: / - (tmpfs|ramfs|rootfs) | - overlay .*upperdir=\/(tmp|run)\//.test(line ?? ""),
    isNoexec: /,noexec.* - /.test(line ?? ""),
  };
}

function whyNotHere({ mounts, kubeletRootDir }: InstallOptions): string | undefined {
  const units = join(mounts, UNIT_FOLDER);
  if (!isThere(units) || !isThere(join(mounts, "etc/machine-id"))) return "the host has no systemd";
  if (!fs.existsSync(units)) return `the host's ${UNIT_FOLDER} is a link to a folder outside /etc`;
  if (mountOf(units).isLost) return "the host's /etc does not last through a boot";
  if (!isThere(join(mounts, "pod-resources/kubelet.sock")))
    return `the kubelet's folder is not ${kubeletRootDir}; set the chart's standIn.kubeletRootDir`;
  const { isLost, isNoexec } = mountOf(join(mounts, "program"));
  if (isLost) return `the host's ${kubeletRootDir} does not last through a boot`;
  return isNoexec ? `the host's ${kubeletRootDir} is mounted noexec` : undefined;
}

function copyProgram(folder: string): void {
  const { bin, node, script, installed, report } = filesIn(folder);
  fs.rmSync(bin, { recursive: true, force: true });
  for (const each of [bin, dirname(report)]) fs.mkdirSync(each, { recursive: true, mode: 0o700 });
  const copies = [
    [process.execPath, node],
    [standInProgram().at(-1) ?? "", script],
    ...LIBRARIES.map((path) => [path, join(bin, basename(path))] as const),
  ] as const;
  for (const [from, to] of copies) {
    fs.copyFileSync(from, to);
    flush(to);
  }
  flush(bin);
  const [loader, ...words] = commandIn(folder);
  execFileSync(loader, [...words, "stand-in", "--help"], { stdio: "pipe" });
  replace(installed, readBootId());
}

function unitOf({ podUid, kubeletRootDir, kubeletUnit, resources }: InstallOptions): string {
  const folder = join(kubeletRootDir, "pods", podUid, "volumes/kubernetes.io~empty-dir/program");
  const { installed, report } = filesIn(folder);
  const flags = [...resources.map((name) => `--resource=${name}`), `--kubelet-root-dir=${kubeletRootDir}`];
  return unitFor({
    // SELinux lets systemd itself run no program from the kubelet's folder.
    command: ["/usr/bin/env", ...commandIn(folder), "stand-in", ...flags, `--report-file=${report}`],
    kubeletUnit,
    devicePluginsDir: DEFAULT_PLUGINS_DIR,
    usesNetwork: false,
    ofPod: { installed, reportFolder: dirname(report) },
  });
}

function describeFailure(error: unknown): string {
  const { code } = error as NodeJS.ErrnoException;
  if (code === "EROFS") return "the host's /etc is read-only";
  const cause = messageOf(error);
  return code === "EACCES" ? `the host denies it, as SELinux does where it is enforcing: ${cause}` : cause;
}

export type Installed = { readonly kind: "installed" | "by-hand" } | { readonly kind: "refused"; readonly why: string };

/** Brings the host to where it should be. Once it is there, this writes nothing. */
export function install(options: InstallOptions): Installed {
  const folder = join(options.mounts, "program");
  const { bin, installed } = filesIn(folder);
  const inUnits = (...parts: string[]) => join(options.mounts, UNIT_FOLDER, ...parts);
  const without = (result: Installed) => {
    for (const path of [installed, bin]) fs.rmSync(path, { recursive: true, force: true });
    return result;
  };
  try {
    if (isThere(inUnits(HAND_UNIT)) || isThere(inUnits(WANTS, HAND_UNIT))) return without({ kind: "by-hand" });
    const why = isThere(installed) ? undefined : whyNotHere(options);
    if (why) return without({ kind: "refused", why });
    // The unit goes first: it is idle until the program is whole, and a host that refuses it is spared the copy.
    const [unit, link, text] = [inUnits(POD_UNIT), inUnits(WANTS, POD_UNIT), unitOf(options)];
    if (!isThere(unit) || fs.readFileSync(unit, "utf8") !== text) replace(unit, text);
    if (!isThere(link)) {
      fs.mkdirSync(dirname(link), { recursive: true });
      fs.symlinkSync(`../${POD_UNIT}`, link);
      for (const each of [dirname(link), inUnits()]) flush(each);
    }
    if (!isThere(installed)) copyProgram(folder);
    return { kind: "installed" };
  } catch (error) {
    return without({ kind: "refused", why: describeFailure(error) });
  }
}
