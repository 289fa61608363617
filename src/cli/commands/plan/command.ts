import { type Command, Option } from "commander";
import { driversNamedBy, selects } from "../../../api/policy.ts";
import { plural } from "../../../model/text.ts";
import { describeRollout } from "../../../plan/index.ts";
import { loadFleet, sourceOf } from "../../load.ts";
import { collect, handle, outputOption, type ReaderOptions, selectorOption } from "../../options.ts";
import { EXIT, type ExitCode, note, printStructured } from "../../terminal.ts";
import { isChange, isRisk, plan, rolloutsIn } from "./query.ts";
import { asJson, linesOf, printGroups } from "./view.ts";

interface PlanOptions extends ReaderOptions {
  readonly filename: readonly string[];
  readonly nodes?: string;
  readonly prune?: boolean;
  readonly failOn: "change" | "risk";
}

async function runPlan(options: PlanOptions): Promise<ExitCode> {
  if (options.nodes === "-" && options.filename.includes("-"))
    throw new Error("only one of --filename and --nodes can be standard input");
  // Loaded only here, to keep the file parsers out of the controller's memory.
  const applied = await (await import("../../input/policies.ts")).readPolicyFiles(options.filename);
  const fleet = await loadFleet(sourceOf(options), {
    selector: options.selector,
    pods: true,
    readiness: true,
    daemonSets: applied.some(({ spec }) => spec.gate) || "named",
    applied,
  });
  const { nodes, daemonSets = [] } = fleet;
  const isOffline = options.nodes !== undefined;
  if (isOffline && !fleet.slices?.length && applied.some((policy) => driversNamedBy(policy).length > 0))
    note("warning: the file of --nodes has no ResourceSlices, so every DRA driver counts as missing");
  // Applying some policies deletes no other, and a file of nodes may not show the others.
  const inputs = nodes.map((node) => ({ ...fleet.inputOf(node), hasUnseenPolicies: isOffline, holdsReleases: false }));
  const plans = plan(inputs, { applied, prune: options.prune ?? false, daemonSets }).filter(
    (each) => each.selected || linesOf(each).length > 0,
  );

  for (const policy of applied) {
    if (policy.spec.dryRun) note(`the policy ${policy.name} is in dryRun, so it writes nothing`);
    if (options.selector === undefined && !nodes.some((node) => selects(policy, node)))
      note(`warning: the policy ${policy.name} selects no node`);
  }
  for (const { name } of options.prune ? fleet.policies : [])
    if (applied.every((policy) => policy.name !== name))
      note(`the policy ${name} is not in the files, and would be deleted`);
  const summary = {
    nodes: nodes.length,
    selected: plans.filter(({ selected }) => selected).length,
    changed: plans.filter(isChange).length,
    podsAtRisk: plans.flatMap(({ podsAtRisk }) => podsAtRisk).length,
    lostProtection: plans.filter(({ lostProtection }) => lostProtection.length > 0).length,
    stranded: plans.flatMap(({ stranded }) => stranded).length,
    removals: plans.flatMap(({ removals }) => removals).length,
    risky: plans.some(isRisk),
  };
  const rollouts = rolloutsIn(plans, applied);
  if (!printStructured(options.output, { summary, rollouts, nodes: plans.map(asJson) })) {
    printGroups(plans, options.output === "wide");
    note(
      `${summary.selected} of ${plural(summary.nodes, "node")} selected; ${summary.changed} would change; ${plural(summary.podsAtRisk, "pod")} put at risk.`,
    );
    for (const rollout of rollouts) note(`With the policy ${rollout.policy}, ${describeRollout(rollout)}.`);
    if (summary.lostProtection + summary.stranded > 0)
      note(
        `${plural(summary.lostProtection, "node")} would lose protection; ${plural(summary.stranded, "pod")} could not be replaced.`,
      );
    if (summary.removals > 0) note(`Recovery would remove ${plural(summary.removals, "pod")}.`);
  }
  return summary.risky || (options.failOn === "change" && summary.changed > 0) ? EXIT.found : EXIT.nothing;
}

export function addPlan(program: Command): void {
  const command = program
    .command("plan")
    .description("show what applying policies would change, and what it would put at risk")
    .requiredOption(
      "-f, --filename <path>",
      "a file or folder of policies, or - for standard input; may be repeated",
      collect,
    )
    .option("--nodes <path>", "read nodes, and any pods and DaemonSets, from this file and use no cluster")
    .option("--prune", "also show the effect of deleting every policy that is not in the files")
    .addOption(
      new Option("--fail-on <what>", "exit 1 for any change, or only for a risk")
        .choices(["change", "risk"])
        .default("change"),
    )
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runPlan);
}
