import type { Command } from "commander";
import { type Policy, selects, usesDra, type ValidPolicy } from "../../api/policy.ts";
import { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { groupBy } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { type Pod, podId } from "../../model/pod.ts";
import { matchesAll, parseSelector } from "../../model/selector.ts";
import { plural, someOf } from "../../model/text.ts";
import type { DaemonSet } from "../../model/workload.ts";
import { type Change, describeChange, isExactly, showChange } from "../../plan/change.ts";
import type { PlanInput } from "../../plan/context.ts";
import { gateToleration } from "../../queries/kept-off.ts";
import { type NodePlan, plan } from "../../queries/plan.ts";
import { listPolicies, readDaemonSets, readDevices, readNodesAndPods, requireNodes } from "../cluster.ts";
import { collect, handle, outputOption, type ReaderOptions, selectorOption } from "../options.ts";
import { type Cell, EXIT, type ExitCode, note, paint, print, printStructured } from "../terminal.ts";

interface PlanOptions extends ReaderOptions {
  readonly filename: readonly string[];
  readonly nodes?: string;
}

interface World {
  readonly nodes: readonly Node[];
  readonly pods: ReadonlyMap<string, readonly Pod[]>;
  readonly policies: readonly Policy[];
  readonly daemonSets: readonly DaemonSet[];
  devicesOf(node: Node): PlanInput["devices"];
}

async function fromCluster(options: PlanOptions, applied: readonly ValidPolicy[]): Promise<World> {
  const client = new KubeClient(options);
  const [fleet, policies = [], daemonSets] = await Promise.all([
    readNodesAndPods(client, [], options.selector),
    listPolicies(client).catch(tolerate(404)),
    applied.some(({ spec }) => spec.gate) ? readDaemonSets(client) : [],
  ]);
  return { ...fleet, policies, daemonSets, devicesOf: await readDevices(client, [...policies, ...applied]) };
}

async function fromFile(path: string, { selector }: PlanOptions, applied: readonly ValidPolicy[]): Promise<World> {
  const requirements = selector ? parseSelector(selector) : [];
  const snapshot = await (await import("../input/snapshot.ts")).readSnapshot(path);
  const nodes = snapshot.nodes.filter(({ labels }) => matchesAll(requirements, labels));
  requireNodes(nodes, selector);
  if (applied.some(usesDra))
    note("warning: with --nodes there are no ResourceSlices, so every DRA driver counts as missing");
  return {
    nodes,
    pods: snapshot.pods,
    policies: [],
    daemonSets: [],
    devicesOf: () => ({ served: new Set(), slices: [] }),
  };
}

function changeLine(change: Change): Cell {
  const line = describeChange(change);
  if (isExactly(change.from, undefined)) return paint("green", `+ ${line}`);
  return change.to === undefined ? paint("red", `- ${line}`) : paint("yellow", `~ ${line}`);
}

const asJson = (node: NodePlan) => ({
  ...node,
  changes: node.changes.map((change) => ({ action: change.action, resource: change.resource, ...showChange(change) })),
  taints: node.taints.map(({ action, key, why }) => ({ action, key, cause: why })),
});

function linesOf({ changes, taints, problems, podsAtRisk, keptOff }: NodePlan): Cell[] {
  return [
    ...changes.map(changeLine),
    ...taints.map(({ action, key, why }) =>
      paint("yellow", `${action === "add" ? "+" : "-"} taint ${key}:NoSchedule (${why})`),
    ),
    ...new Set(problems.map(({ reason, message }) => `! ${reason}: ${message}`)),
    ...keptOff.map(
      ({ daemonSet, key }) =>
        `! The gate keeps the DaemonSet ${daemonSet} off; it needs the toleration ${gateToleration(key)}`,
    ),
    ...podsAtRisk.map((pod) => paint("red", `! ${podId(pod)} would be at risk (${pod.reason}): ${pod.message}`)),
  ];
}

function printGroups(plans: readonly NodePlan[], wide: boolean): void {
  const diffs = plans
    .map((each) => ({ name: each.name, lines: linesOf(each) }))
    .filter(({ lines }) => lines.length > 0);
  [...groupBy(diffs, ({ lines }) => JSON.stringify(lines)).values()].forEach((group, index) => {
    const names = someOf(
      group.map(({ name }) => name),
      wide ? Infinity : 5,
    );
    if (index > 0) print();
    print(paint("bold", group.length > 1 ? `${names} (${group.length} nodes):` : `${names}:`));
    for (const line of group[0]?.lines ?? []) print("  ", line);
  });
}

async function runPlan(options: PlanOptions): Promise<ExitCode> {
  if (options.nodes === "-" && options.filename.includes("-"))
    throw new Error("only one of --filename and --nodes can be standard input");
  // Loaded only here, to keep the file parsers out of the controller's memory.
  const applied = await (await import("../input/policies.ts")).readPolicyFiles(options.filename);
  const { nodes, pods, policies, daemonSets, devicesOf } = await (options.nodes === undefined
    ? fromCluster(options, applied)
    : fromFile(options.nodes, options, applied));
  // Applying some policies deletes no other, and a file of nodes does not show the others.
  const hasUnseenPolicies = options.nodes !== undefined;
  const now = Date.now();
  const plans = nodes
    .map((node) =>
      plan(
        { node, pods: pods.get(node.name) ?? [], policies, hasUnseenPolicies, devices: devicesOf(node), now },
        applied,
        daemonSets,
      ),
    )
    .filter((each) => each.selected || linesOf(each).length > 0);

  for (const policy of applied) {
    if (policy.spec.dryRun) note(`the policy ${policy.name} is in dryRun, so applying it changes nothing`);
    if (!nodes.some((node) => selects(policy, node))) note(`warning: the policy ${policy.name} selects no node`);
  }
  const summary = {
    nodes: nodes.length,
    selected: plans.filter(({ selected }) => selected).length,
    changed: plans.filter(({ changes, taints }) => changes.length + taints.length > 0).length,
    podsAtRisk: plans.flatMap(({ podsAtRisk }) => podsAtRisk).length,
  };
  if (!printStructured(options.output, { summary, nodes: plans.map(asJson) })) {
    printGroups(plans, options.output === "wide");
    note(
      `${summary.selected} of ${plural(summary.nodes, "node")} selected; ${summary.changed} would change; ${plural(summary.podsAtRisk, "pod")} put at risk.`,
    );
  }
  return summary.changed + summary.podsAtRisk > 0 ? EXIT.found : EXIT.nothing;
}

export function addPlan(program: Command): void {
  const command = program
    .command("plan")
    .description("show what applying policies would change, and which pods it would put at risk")
    .requiredOption(
      "-f, --filename <path>",
      "a file or folder of policies, or - for standard input; may be repeated",
      collect,
    )
    .option("--nodes <path>", "read nodes, and any pods, from this file and use no cluster")
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runPlan);
}
