import { type Command, InvalidArgumentError, Option } from "commander";
import { findingOf } from "../../../kubelet/explain.ts";
import { NODE_EVENTS, type NodeEvent } from "../../../kubelet/refusal.ts";
import { loadFleet, sourceOf } from "../../load.ts";
import { collect, handle, outputOption, type ReaderOptions, selectorOption, wholeNumber } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { assumedSame, doubts, type Preflight, preflight, unchecked } from "./query.ts";
import { printResizes, printResults, printSummary } from "./view.ts";

interface PreflightOptions extends ReaderOptions {
  readonly event: NodeEvent;
  readonly strict: boolean;
  readonly kubeletConfig?: string[];
  readonly downtime: number;
  readonly kubeletVersion?: string;
  readonly nodes?: string;
}

/** Its parsers are slow to load, and a plain restart needs none. */
const configs = () => import("../../input/kubelet-config.ts");

async function runPreflight(options: PreflightOptions, names: string[]): Promise<ExitCode> {
  const { event, strict, output, kubeletConfig } = options;
  if (kubeletConfig?.includes("-") && options.nodes === "-")
    throw new Error("only one of --kubelet-config and --nodes can be standard input");
  const question = {
    config: kubeletConfig && (await (await configs()).readKubeletConfig(...kubeletConfig)),
    version: options.kubeletVersion,
    downtimeSeconds: options.downtime,
    isOffline: options.nodes !== undefined,
  };
  const source = sourceOf(options);
  const { selector } = options;
  const { nodes, inputOf } = await loadFleet(source, { names, selector, pods: "required", policiesAreOptional: true });
  // A restart with the same configuration goes the same way whatever that is.
  const matters = event !== "restart" || question.config;
  const running =
    matters && typeof source !== "string" ? await (await configs()).readRunningConfigs(source, nodes) : undefined;
  const results = nodes.map((node) =>
    preflight(inputOf(node), event, { ...question, running: running?.get(node.name) }),
  );
  const unread = matters ? nodes.filter(({ name }) => !running?.has(name)) : [];
  const passes = ({ verdict }: Preflight) => verdict === "safe" || (verdict === "possible" && !strict);

  const report = results.map((result) => ({
    name: result.name,
    safe: passes(result),
    verdict: result.verdict,
    pods: result.refusals.map((refusal) => findingOf(result.name, refusal)),
    ...(question.config && { allocatable: result.resizes, wontStart: result.wontStart ?? null }),
  }));
  if (!printStructured(output, { event, unchecked: unchecked(nodes, question, unread), nodes: report })) {
    printResults(results, output === "wide");
    if (question.config) printResizes(results);
    printSummary(results, event);
    const unseen = (output === "wide" ? unchecked : doubts)(nodes, question, unread);
    if (unseen.length > 0) note(`Not checked: ${unseen.join("; ")}.`);
  }
  const passed = results.filter(passes);
  if (passed.length > 0 && assumedSame(question))
    note(`This assumes that the kubelet comes back with the same ${assumedSame(question)}.`);
  return results.every(passes) ? EXIT.nothing : EXIT.found;
}

/** Also takes what `kubelet --version` prints. With no patch release it is the first, which has the fewest fixes. */
function kubeletVersion(text: string): string {
  const [, minor, rest = ".0"] = /^(?:Kubernetes )?v?(1\.\d+)(\.\d+(?:[-+]\S+)?)?$/.exec(text.trim()) ?? [];
  if (!minor) throw new InvalidArgumentError("It must be a Kubernetes version, such as 1.35.4 or v1.35.4+k3s1.");
  return `v${minor}${rest}`;
}

export function addPreflight(program: Command): void {
  const command = program
    .command("preflight")
    .description("say which pods a kubelet restart, a reboot or a reimage would kill")
    .argument("[node...]", "the nodes to check (default: all)")
    .addOption(new Option("--event <event>", "what is about to happen").choices(NODE_EVENTS).default("restart"))
    .option(
      "--kubelet-config <path>",
      "the configuration that the kubelet will start with: a file, a folder of drop-ins, or - for standard input; may be repeated",
      collect,
    )
    .option("--downtime <seconds>", "how long the node is away at a reboot or a reimage", wholeNumber(0, 604_800), 600)
    .option("--kubelet-version <version>", "the version that the kubelet will start as", kubeletVersion)
    .option("--nodes <path>", "read the nodes and their pods from this file, and use no cluster")
    .option("--strict", "fail a node even if a pod only might be killed", true)
    .addOption(new Option("--strict=true").hideHelp())
    .option("--strict=false", "fail a node only if a pod is certain to be killed")
    .addOption(selectorOption())
    .addOption(outputOption());
  // These are flags of their own because an optional value would take the node's name in `--strict NODE`.
  for (const strict of [true, false])
    command.on(`option:strict=${strict}`, () => command.setOptionValue("strict", strict));
  handle(command, runPreflight);
}
