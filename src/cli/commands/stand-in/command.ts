import { resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { isKubeletsOwnName } from "../../../model/kubelet-names.ts";
import { DOMAIN_PATTERN, isExtendedName, isValidPattern, STAND_IN } from "../../../model/names.ts";
import { DEFAULT_PLUGINS_DIR } from "../../../stand-in/paths.ts";
import { isServiceName, standInProgram, unitFor } from "../../../stand-in/unit.ts";
import { createLog } from "../../../telemetry/log.ts";
import { collect, handle } from "../../options.ts";
import { EXIT, type ExitCode } from "../../terminal.ts";

interface Options extends ConfigOptions {
  readonly resource?: readonly string[];
  readonly refuseAfterReimage?: readonly string[];
  readonly devicePluginsDir: string;
  readonly kubeletRootDir?: string;
  readonly nodeName?: string;
  readonly printUnit?: boolean;
  readonly kubeletUnit?: string;
  readonly mounts?: string;
  readonly podUid?: string;
  readonly reportFile?: string;
}

function exactName(name: string, earlier?: readonly string[]): string[] {
  if (isValidPattern(name))
    throw new InvalidArgumentError(
      "It must be one resource, not a pattern: after a reimage there is nothing to match a pattern with.",
    );
  if (!isExtendedName(name)) throw new InvalidArgumentError("It must be an extended resource, such as nvidia.com/gpu.");
  if (name === STAND_IN) throw new InvalidArgumentError("That is the stand-in's own resource.");
  if (isKubeletsOwnName(name))
    throw new InvalidArgumentError("The kubelet reports this resource itself, with no plugin.");
  return collect(name, earlier);
}

const nameOrPattern = (name: string, earlier?: readonly string[]): string[] =>
  isValidPattern(name) ? collect(name, earlier) : exactName(name, earlier);

function nodeName(text: string): string {
  // As the kubelet reads its host name and its --hostname-override.
  const name = text.trim().toLowerCase();
  if (name.length > 253 || !new RegExp(DOMAIN_PATTERN).test(name))
    throw new InvalidArgumentError("It must be a node's name, such as gpu-1.example.com.");
  return name;
}

function serviceName(name: string): string {
  if (!isServiceName(name)) throw new InvalidArgumentError("It must be a systemd service, such as k3s.service.");
  return name;
}

function folder(path: string): string {
  if (path === "") throw new InvalidArgumentError("It must be a folder's path.");
  return resolve(path);
}

function unitOf(options: Options): string {
  const { devicePluginsDir, kubeconfig, kubeletUnit } = options;
  const flags = Object.entries({
    resource: options.resource,
    "refuse-after-reimage": options.refuseAfterReimage,
    "device-plugins-dir": devicePluginsDir === DEFAULT_PLUGINS_DIR ? undefined : devicePluginsDir,
    "kubelet-root-dir": options.kubeletRootDir,
    kubeconfig: kubeconfig && resolve(kubeconfig),
    context: options.context,
    "node-name": options.nodeName,
  }).flatMap(([flag, values]) => [values ?? []].flat().map((value) => `--${flag}=${value}`));
  const command = [...standInProgram(), "stand-in", ...flags];
  return unitFor({ command, kubeletUnit, devicePluginsDir, usesNetwork: kubeconfig !== undefined });
}

async function run(options: Options): Promise<ExitCode> {
  const { resource: resources = [], refuseAfterReimage = [] } = options;
  if (resources.length + refuseAfterReimage.length === 0)
    throw new Error("give at least one --resource or --refuse-after-reimage");
  if (options.kubeconfig === "")
    throw new Error("--kubeconfig is empty; give the kubelet's kubeconfig, or leave it out");
  if (options.printUnit) {
    process.stdout.write(unitOf(options));
    return EXIT.nothing;
  }
  const { mounts, podUid, kubeletRootDir } = options;
  if (mounts && podUid && kubeletRootDir) {
    const { runPod } = await import("../../../stand-in/pod.ts");
    return runPod({ ...options, mounts, podUid, kubeletRootDir, resources }, createLog("info"));
  }
  if (options.kubeletUnit !== undefined) throw new Error("--kubelet-unit is only for --print-unit");
  // Loaded here, so that no other command pays for HTTP/2.
  const { standIn } = await import("../../../stand-in/stand-in.ts");
  await standIn({ ...options, resources, refuseAfterReimage }, createLog("info"));
  process.exit(EXIT.nothing);
}

export function addStandIn(program: Command): void {
  const command = program
    .command("stand-in")
    .description("run on a node at boot, to keep pods from failing while their device plugin has yet to start")
    .option(
      "--resource <name>",
      "protect the pods that hold this resource, which may be a pattern; may be repeated",
      nameOrPattern,
    )
    .option(
      "--refuse-after-reimage <name>",
      "after a reimage, make this resource's pods fail instead of starting without their device; may be repeated",
      exactName,
    )
    .option("--device-plugins-dir <dir>", "the kubelet's folder of device plugins", folder, DEFAULT_PLUGINS_DIR)
    .option("--kubelet-root-dir <dir>", "the kubelet's --root-dir (default: where its pod-resources socket is)", folder)
    .option(
      "--node-name <name>",
      "the Node to report on (default: the kubeconfig's own, or else the host name)",
      nodeName,
    )
    .option("--print-unit", "print a systemd unit that runs this command, and exit")
    .option("--kubelet-unit <name>", "the service that runs the kubelet, if it is none of the usual ones", serviceName)
    .addHelpText(
      "after",
      "\nPass the kubelet's kubeconfig as --kubeconfig, so that restock can tell whether the node is covered.",
    );
  // The chart gives its pod the first two, and that pod gives its unit the third.
  for (const flags of ["--mounts <dir>", "--pod-uid <uid>", "--report-file <path>"])
    command.addOption(new Option(flags).hideHelp());
  handle(command, run);
}
