import { type Command, Option } from "commander";
import { driversNamedBy, selects, type ValidPolicy } from "../../api/policy.ts";
import { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { list } from "../../kube/list.ts";
import { DAEMON_SETS } from "../../kube/resources.ts";
import { groupBy } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { type Pod, podId } from "../../model/pod.ts";
import { formatAmount } from "../../model/quantity.ts";
import { matchesAll, parseSelector } from "../../model/selector.ts";
import { plural, someOf } from "../../model/text.ts";
import { type Change, currentPods, describeChange, isExactly, type PlanInput, showChange } from "../../plan/index.ts";
import { type DaemonSetWithRole, gateToleration, slimDaemonSetWithRole } from "../../queries/kept-off.ts";
import { isChange, isRisk, type NodePlan, type Protection, plan } from "../../queries/plan.ts";
import {
  listPolicies,
  NO_POLICIES,
  type Policies,
  readDevices,
  readNodesAndPods,
  readQueuedPods,
  requireNodes,
} from "../cluster.ts";
import { collect, handle, outputOption, type ReaderOptions, selectorOption } from "../options.ts";
import { type Cell, EXIT, type ExitCode, note, paint, print, printStructured } from "../terminal.ts";

interface PlanOptions extends ReaderOptions {
  readonly filename: readonly string[];
  readonly nodes?: string;
  readonly prune?: boolean;
  readonly failOn: "change" | "risk";
}

interface World extends Policies {
  readonly nodes: readonly Node[];
  readonly pods: ReadonlyMap<string, readonly Pod[]>;
  readonly queued: readonly Pod[];
  readonly daemonSets: readonly DaemonSetWithRole[];
  readonly now: number;
  devicesOf(node: Node): PlanInput["devices"];
}

async function readDaemonSets(client: KubeClient): Promise<DaemonSetWithRole[]> {
  const listed = await list(client, { resource: DAEMON_SETS }, slimDaemonSetWithRole).catch(tolerate(403));
  if (!listed) note("warning: you may not list DaemonSets, so only running plugins are checked against a gate");
  return listed?.items ?? [];
}

async function fromCluster(options: PlanOptions, applied: readonly ValidPolicy[]): Promise<World> {
  const client = new KubeClient(options);
  const [fleet, policies = NO_POLICIES, daemonSets, queued] = await Promise.all([
    // A pod that the kubelet has refused is a finished one.
    readNodesAndPods(client, [], options.selector, { finished: applied.some(({ spec }) => spec.recovery) }),
    listPolicies(client).catch(tolerate(404)),
    applied.some(({ spec }) => spec.gate) ? readDaemonSets(client) : [],
    readQueuedPods(client),
  ]);
  return {
    ...fleet,
    ...policies,
    daemonSets,
    queued,
    devicesOf: await readDevices(client, [...policies.policies, ...applied]),
    now: client.now(),
  };
}

async function fromFile(path: string, { selector }: PlanOptions, applied: readonly ValidPolicy[]): Promise<World> {
  const requirements = selector ? parseSelector(selector) : [];
  const snapshot = await (await import("../input/snapshot.ts")).readSnapshot(path);
  const nodes = snapshot.nodes.filter(({ labels }) => matchesAll(requirements, labels));
  requireNodes(nodes, selector);
  if (applied.some((policy) => driversNamedBy(policy).length > 0))
    note("warning: with --nodes there are no ResourceSlices, so every DRA driver counts as missing");
  return {
    nodes,
    pods: snapshot.pods,
    ...NO_POLICIES,
    queued: snapshot.pods.get("") ?? [],
    daemonSets: snapshot.daemonSets,
    devicesOf: () => ({ served: new Map(), slices: [] }),
    now: Date.now(),
  };
}

function changeLine(change: Change): Cell {
  const line = describeChange(change);
  if (isExactly(change.from, undefined)) return paint("green", `+ ${line}`);
  return change.to === undefined ? paint("red", `- ${line}`) : paint("yellow", `~ ${line}`);
}

const changeJson = (change: Change) => ({ action: change.action, resource: change.resource, ...showChange(change) });

const showJump = ({ resource, from, to }: NodePlan["jumps"][number]) => ({
  resource,
  from: formatAmount(resource, from),
  to: formatAmount(resource, to),
});

function describeJump(jump: NodePlan["jumps"][number]): string {
  const { resource, from, to } = showJump(jump);
  return `${resource} would ${jump.to > jump.from ? "more than double" : "fall below half"}, from ${from} to ${to}`;
}

const asJson = ({ newWrongWriters: _, ...node }: NodePlan) => ({
  ...node,
  changes: node.changes.map(changeJson),
  deferred: node.deferred.map(({ change, afterSeconds }) => ({ ...changeJson(change), afterSeconds })),
  jumps: node.jumps.map(showJump),
  taints: node.taints.map(({ action, key, why }) => ({ action, key, cause: why })),
});

const describeLoss = (lost: Protection): string =>
  lost.kind === "strip"
    ? `${lost.resource} would no longer be stripped at a boot`
    : `the gate ${lost.key} would no longer close`;

function linesOf({
  changes,
  deferred,
  taints,
  lostProtection,
  closing,
  problems,
  podsAtRisk,
  stranded,
  keptOff,
  jumps,
  pluginsKeptOff,
  removals,
}: NodePlan): Cell[] {
  return [
    ...changes.map(changeLine),
    ...deferred.map(({ change, afterSeconds }) => paint("red", `- ${describeChange(change)}, after ${afterSeconds} s`)),
    ...taints.map(({ action, key, why }) =>
      paint("yellow", `${action === "add" ? "+" : "-"} taint ${key}:NoSchedule (${why})`),
    ),
    ...lostProtection.map((lost) => paint("red", `! Lost protection: ${describeLoss(lost)}`)),
    ...closing.map(({ key, afterSeconds, maxNodes }) =>
      paint(
        "red",
        `! The gate ${key} would close on the running node after ${afterSeconds} s, as far as maxNodes (${maxNodes}) allows`,
      ),
    ),
    ...new Set(problems.map(({ reason, message }) => `! ${reason}: ${message}`)),
    ...jumps.map((jump) => paint("red", `! ${describeJump(jump)}`)),
    ...pluginsKeptOff.map(({ kind, id, key }) =>
      paint(
        "red",
        `! The gate would keep the plugin's ${kind === "Pod" ? "pod" : kind} ${id} off, so its devices could not come; it needs the toleration ${gateToleration(key)}`,
      ),
    ),
    ...keptOff
      .filter(({ daemonSet, key }) => !pluginsKeptOff.some((each) => each.id === daemonSet && each.key === key))
      .map(
        ({ daemonSet, key }) =>
          `! The gate keeps the DaemonSet ${daemonSet} off; it needs the toleration ${gateToleration(key)}`,
      ),
    ...removals.map((pod) => paint("red", `! Recovery would ${pod.action} ${podId(pod)}: ${pod.message}`)),
    ...stranded.map((pod) =>
      paint("red", `! A replacement for ${podId(pod)} could not be scheduled: no node has its ${pod.resource}`),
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
  const { nodes, pods, daemonSets, devicesOf, ...world } = await (options.nodes === undefined
    ? fromCluster(options, applied)
    : fromFile(options.nodes, options, applied));
  // Applying some policies deletes no other, and a file of nodes does not show the others.
  const hasUnseenPolicies = options.nodes !== undefined;
  const inputs = nodes.map((node) => ({
    ...world,
    node,
    pods: currentPods(pods.get(node.name)),
    devices: devicesOf(node),
    hasUnseenPolicies,
  }));
  const plans = plan(inputs, { applied, prune: options.prune ?? false, daemonSets }).filter(
    (each) => each.selected || linesOf(each).length > 0,
  );

  for (const policy of applied) {
    if (policy.spec.dryRun) note(`the policy ${policy.name} is in dryRun, so it writes nothing`);
    if (options.selector === undefined && !nodes.some((node) => selects(policy, node)))
      note(`warning: the policy ${policy.name} selects no node`);
  }
  for (const { name } of options.prune ? world.policies : [])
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
  if (!printStructured(options.output, { summary, nodes: plans.map(asJson) })) {
    printGroups(plans, options.output === "wide");
    note(
      `${summary.selected} of ${plural(summary.nodes, "node")} selected; ${summary.changed} would change; ${plural(summary.podsAtRisk, "pod")} put at risk.`,
    );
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
    .option("--prune", "take the files as all the policies that there are, so that any other is deleted")
    .addOption(
      new Option("--fail-on <what>", "exit 1 for any change, or only for a risk")
        .choices(["change", "risk"])
        .default("change"),
    )
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runPlan);
}
