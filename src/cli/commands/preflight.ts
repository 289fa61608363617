import { type Command, Option } from "commander";
import { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { explain } from "../../kubelet/explain.ts";
import { NODE_EVENTS, type NodeEvent, reasonOf } from "../../kubelet/refusal.ts";
import { podId } from "../../model/pod.ts";
import { plural } from "../../model/text.ts";
import { currentPods } from "../../plan/index.ts";
import { findingOf } from "../../queries/finding.ts";
import { type Preflight, preflight, unchecked, unknownKubelets } from "../../queries/preflight.ts";
import { listPolicies, NO_POLICIES, readNodesAndPods, readServed } from "../cluster.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../options.ts";
import { EXIT, type ExitCode, note, paint, print, printStructured, printTable } from "../terminal.ts";

interface PreflightOptions extends ReaderOptions {
  readonly event: NodeEvent;
  readonly strict: boolean;
}

function printResults(results: readonly Preflight[], wide: boolean): void {
  const rows = results.flatMap(({ name, refusals }) => {
    if (refusals.length === 0) return wide ? [[name, "-", "-", paint("green", "safe"), ""]] : [];
    return refusals.map((refusal) => [
      name,
      podId(refusal.pod),
      reasonOf(refusal.cause),
      paint(refusal.certainty === "certain" ? "red" : "yellow", refusal.certainty),
      explain(name, refusal).fact,
    ]);
  });
  if (rows.length === 0) return;
  printTable(["NODE", "POD", "REASON", "CERTAINTY", "WHY"], rows);
  const fixes = new Set(
    results.flatMap(({ name, refusals }) =>
      refusals.map((refusal) => {
        const { fix } = explain(name, refusal);
        return fix.kind === "command" ? fix.text : `# ${podId(refusal.pod)} on ${name}: ${fix.text}`;
      }),
    ),
  );
  if (fixes.size === 0) return;
  print();
  print(paint("bold", "Cures:"));
  for (const fix of fixes) print(`  ${fix}`);
}

function printSummary(results: readonly Preflight[], event: NodeEvent): void {
  const safe = results.filter(({ verdict }) => verdict === "safe").length;
  const refusals = results.flatMap((result) => result.refusals);
  const certain = refusals.filter(({ certainty }) => certainty === "certain").length;
  note(
    `${safe} of ${plural(results.length, "node")} safe for a ${event}: ${plural(certain, "pod")} would be refused, and ${refusals.length - certain} might be.`,
  );
  const excused = results.flatMap((result) => result.excused).length;
  if (excused > 0) note(`Not held against a node: ${plural(excused, "pod")} of a DaemonSet, which no drain moves.`);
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
