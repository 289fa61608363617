import type { Command } from "commander";
import { KubeClient } from "../../kube/client.ts";
import { podId } from "../../model/pod.ts";
import { plural, someOf } from "../../model/text.ts";
import { gateToleration } from "../../queries/kept-off.ts";
import { decidingGates, type NodeStatus, status } from "../../queries/status.ts";
import { readDaemonSets, readDevices, readNodesAndPods, readQueuedPods, requirePolicies } from "../cluster.ts";
import { handle, outputOption, type ReaderOptions, selectorOption } from "../options.ts";
import {
  type Cell,
  duration,
  EXIT,
  type ExitCode,
  note,
  paint,
  print,
  printStructured,
  printTable,
} from "../terminal.ts";

/** Lists of pods are cut to this many, so that a node fits on one screen. */
const SHOWN = 5;

const STATE_COLOURS = { ready: "green", down: "red", degraded: "red", waiting: "yellow", unmanaged: "yellow" } as const;

function stateCell({ state, paused, podsAtRisk, restartSafe }: NodeStatus): Cell {
  const risk = restartSafe === "False" ? "at-risk" : "maybe-at-risk";
  const flags = [...(podsAtRisk.length > 0 ? [risk] : []), ...(paused ? ["paused"] : [])];
  const colour = state === "ready" && podsAtRisk.length > 0 ? "yellow" : STATE_COLOURS[state];
  return paint(colour, [state, ...flags].join(","));
}

function declaredCell({ declared, list }: NodeStatus["resources"][number]): string {
  if (declared === null) return "?";
  return list === "advertise" ? declared : `>=${declared}`;
}

function when(time: string, now: number): string {
  const ahead = Date.parse(time) - now;
  return `${time} (${ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`})`;
}

function describeGate(
  { key, policy, since, timesOutAt, onTimeout, keptOff }: NodeStatus["gates"][number],
  now: number,
): string[] {
  const clock =
    since && timesOutAt
      ? `closed since ${when(since, now)}; times out ${when(timesOutAt, now)}, then ${onTimeout}`
      : "closed; its timeout is not running";
  return [
    policy ? `Gate ${key} is ${clock}` : `Gate ${key} is closed, and no policy selects this node to open it`,
    ...(keptOff.length > 0
      ? [`DaemonSets kept off: ${someOf(keptOff, SHOWN)}. They need the toleration ${gateToleration(key)}`]
      : []),
  ];
}

/** Everything about a node that its table rows do not say. */
function explanation(node: NodeStatus, now: number, limit: number): string[] {
  const since = node.missingSince ? ` since ${when(node.missingSince, now)}` : "";
  const listed = (title: string, items: readonly string[]) =>
    items.length > 0 ? [`${title}: ${someOf(items, limit, "; ")}`] : [];
  return [
    ...(node.state === "down" ? ["The node is down: its Ready is Unknown, or it is out-of-service"] : []),
    ...new Set(
      node.resources
        .filter(({ message }) => message !== null)
        .map(({ message, missing }) => `${missing ? `Missing${since}: ` : ""}${message}`),
    ),
    ...decidingGates(node).flatMap((gate) => describeGate(gate, now)),
    ...node.releases.map(({ message }) => `ReleasePending: ${message}`),
    ...node.notes,
    ...listed("Not written yet (if this lasts, run restock check)", node.unwritten),
    ...listed(
      "Refused by the kubelet",
      node.refusedPods.map((pod) => `${podId(pod)} (${pod.reason})`),
    ),
    ...listed(
      "Without their device (restart the container once the plugin is back, or recreate the pod)",
      node.podsWithoutDevice.map((pod) => `${podId(pod)} (${pod.resource}, ${pod.certainty})`),
    ),
    ...listed(
      "At risk in a kubelet restart (see restock preflight)",
      node.podsAtRisk.map((pod) => `${podId(pod)} (${pod.reason})`),
    ),
  ];
}

function printNodes(nodes: readonly NodeStatus[], wide: boolean, now: number): void {
  const rows = nodes.flatMap((node): Cell[][] => {
    if (node.resources.length === 0)
      return [[node.name, stateCell(node), "-", "-", "-", "-", ...(wide ? [node.policies.join(",") || "-", "-"] : [])]];
    return node.resources.map((row) => [
      node.name,
      stateCell(node),
      row.name,
      declaredCell(row),
      row.missing ? paint("red", row.actual ?? "?") : (row.actual ?? "?"),
      row.inUse ?? "-",
      ...(wide ? [row.policy, row.list] : []),
    ]);
  });
  printTable(["NODE", "STATE", "RESOURCE", "DECLARED", "ACTUAL", "IN-USE", ...(wide ? ["POLICY", "LIST"] : [])], rows);
  for (const node of nodes) {
    const lines = explanation(node, now, wide ? Infinity : SHOWN);
    if (nodes.length === 1) {
      if (node.policies.length === 0) lines.unshift("No live policy selects this node");
      if (node.dryRunPolicies.length > 0) lines.push(`In dryRun: ${node.dryRunPolicies.join(", ")}`);
      if (node.otherTaints.length > 0) lines.push(`Taints that are not restock's: ${node.otherTaints.join(", ")}`);
    }
    if (lines.length === 0) continue;
    print();
    print(paint("bold", `${node.name}:`));
    for (const line of lines) print(`  ${line}`);
  }
}

async function runStatus(options: ReaderOptions, names: string[]): Promise<ExitCode> {
  const client = new KubeClient(options);
  const [{ nodes, pods }, policies, daemonSets, queued] = await Promise.all([
    readNodesAndPods(client, names, options.selector, { finished: true }),
    requirePolicies(client),
    readDaemonSets(client),
    readQueuedPods(client),
  ]);
  const devicesOf = await readDevices(client, policies.policies);
  const now = Date.now();
  const shown = nodes
    .map((node) =>
      status({ node, pods: pods.get(node.name) ?? [], devices: devicesOf(node), ...policies, queued, now }, daemonSets),
    )
    .filter(
      (node) =>
        names.length > 0 || node.policies.length + node.releases.length + node.gates.length + node.unwritten.length > 0,
    );

  if (!printStructured(options.output, { nodes: shown })) {
    if (shown.length > 0) printNodes(shown, options.output === "wide", now);
    else note(`No live policy selects any of the ${plural(nodes.length, "node")}.`);
  }
  const isTroubled = ({ state, restartSafe, unwritten, releases }: NodeStatus) =>
    (state !== "ready" && state !== "unmanaged") || restartSafe === "False" || unwritten.length + releases.length > 0;
  return shown.some(isTroubled) ? EXIT.found : EXIT.nothing;
}

export function addStatus(program: Command): void {
  const command = program
    .command("status")
    .description("show node readiness: what is declared, actual and in use, and why a node waits")
    .argument("[node]", "the node to show (default: all that a policy selects)")
    .addOption(selectorOption())
    .addOption(outputOption());
  handle(command, runStatus);
}
