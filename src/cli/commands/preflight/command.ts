import { type Command, Option } from "commander";
import { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { NODE_EVENTS, type NodeEvent } from "../../../kubelet/refusal.ts";
import { currentPods } from "../../../plan/index.ts";
import { listPolicies, NO_POLICIES, readNodesAndPods, readServed } from "../../cluster.ts";
import { findingOf } from "../../finding.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { type Preflight, preflight, unchecked, unknownKubelets } from "./query.ts";
import { printResults, printSummary } from "./view.ts";

interface PreflightOptions extends ReaderOptions {
  readonly event: NodeEvent;
  readonly strict: boolean;
}

async function runPreflight(options: PreflightOptions, names: string[]): Promise<ExitCode> {
  const { event, strict, output } = options;
  const client = new KubeClient(options);
  const [{ nodes, pods }, policies = NO_POLICIES, served] = await Promise.all([
    readNodesAndPods(client, names, options.selector),
    listPolicies(client).catch(tolerate(403, 404)),
    readServed(client),
  ]);
  const now = client.now();
  const devices = { served, slices: "unavailable" } as const;
  const results = nodes.map((node) =>
    preflight({ node, pods: currentPods(pods.get(node.name)), ...policies, devices, now }, event),
  );
  const passes = ({ verdict }: Preflight) => verdict === "safe" || (verdict === "possible" && !strict);

  const report = results.map((result) => ({
    name: result.name,
    safe: passes(result),
    verdict: result.verdict,
    pods: result.refusals.map((refusal) => findingOf(result.name, refusal)),
  }));
  if (!printStructured(output, { event, unchecked: unchecked(nodes), nodes: report })) {
    printResults(results, output === "wide");
    printSummary(results, event);
    // A kubelet whose rules are not known is news, unlike what is never checked.
    const doubts = output === "wide" ? unchecked(nodes) : unknownKubelets(nodes);
    if (doubts.length > 0) note(`Not checked: ${doubts.join("; ")}.`);
  }
  if (results.some(passes)) note("This assumes that the kubelet comes back with the same version and configuration.");
  return results.every(passes) ? EXIT.nothing : EXIT.found;
}

export function addPreflight(program: Command): void {
  const command = program
    .command("preflight")
    .description("say which pods a kubelet restart, a reboot or a reimage would kill")
    .argument("[node...]", "the nodes to check (default: all)")
    .addOption(new Option("--event <event>", "what is about to happen").choices(NODE_EVENTS).default("restart"))
    .option("--strict", "fail a node over a possible loss too", true)
    .addOption(new Option("--strict=true").hideHelp())
    .option("--strict=false", "pass a node whose losses are only possible")
    .addOption(selectorOption())
    .addOption(outputOption());
  // These are flags of their own because an optional value would take the node's name in `--strict NODE`.
  for (const strict of [true, false])
    command.on(`option:strict=${strict}`, () => command.setOptionValue("strict", strict));
  handle(command, runPreflight);
}
