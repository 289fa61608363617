// How `status` shows single nodes.

import { PAUSED } from "../../model/node.ts";
import { podId } from "../../model/pod.ts";
import { someOf } from "../../model/text.ts";
import { gateToleration } from "../../queries/kept-off.ts";
import { decidingGates, type NodeStatus } from "../../queries/status.ts";
import { type Cell, duration, paint, print, printTable } from "../terminal.ts";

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
  return list === "advertise" || list === "nodeConditions" ? declared : `>=${declared}`;
}

function when(time: string, now: number): string {
  const ahead = Date.parse(time) - now;
  return `${time} (${ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`})`;
}

function describeGate(
  node: string,
  { key, policy, since, timesOutAt, onTimeout, whileRunning, keptOff }: NodeStatus["gates"][number],
  now: number,
): string[] {
  const untilBack = [
    `Gate ${key} was closed on the running node, and opens when all is back`,
    `To release it by hand: kubectl annotate node ${node} ${PAUSED}=true && kubectl taint node ${node} ${key}:NoSchedule-`,
    "restock leaves the node alone, also at a reboot, until that annotation is removed",
  ];
  const clock =
    since && timesOutAt
      ? `closed since ${when(since, now)}; times out ${when(timesOutAt, now)}, then ${onTimeout}`
      : "closed; its timeout is not running";
  return [
    ...(whileRunning
      ? untilBack
      : [`Gate ${key} is ${policy ? clock : "closed, and no policy selects this node to open it"}`]),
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
    ...decidingGates(node).flatMap((gate) => describeGate(node.name, gate, now)),
    ...node.releases.map(({ message }) => `ReleasePending: ${message}`),
    ...node.notes.slice(0, limit),
    ...(node.notes.length > limit ? [`and ${node.notes.length - limit} more; -o wide shows all`] : []),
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

/** An entry that asks for nothing, and of which the node has nothing. */
const isEmpty = ({ list, declared, actual, inUse, message }: NodeStatus["resources"][number]): boolean =>
  list === "devicePlugins" &&
  declared === "0" &&
  (actual === "0" || actual === "absent") &&
  inUse === "0" &&
  message === null;

function rowsOf(node: NodeStatus, wide: boolean): Cell[][] {
  const row = (cells: Cell[], more: Cell[]) => [node.name, stateCell(node), ...cells, ...(wide ? more : [])];
  const declared = node.resources
    .filter((each) => !isEmpty(each))
    .map((each) => {
      const actual = each.missing ? paint("red", each.actual ?? "?") : (each.actual ?? "?");
      return row([each.name, declaredCell(each), actual, each.inUse ?? "-"], [each.policy, each.list]);
    });
  const undeclared = node.policies.length > 0 ? [] : node.undeclared;
  const rows = [
    ...declared,
    ...undeclared.map(({ name, actual, inUse }) => row([name, "-", actual, inUse], ["-", "-"])),
  ];
  return rows.length > 0 ? rows : [row(["-", "-", "-", "-"], [node.policies.join(",") || "-", "-"])];
}

/** What is worth saying only of a node that was asked for. */
function background({ policies, undeclared, dryRunPolicies, otherTaints }: NodeStatus): string[] {
  return [
    ...(policies.length === 0 ? ["No live policy selects this node"] : []),
    ...undeclared.map(
      ({ name, writer }) =>
        `${name} is not declared; ${writer === null ? "nothing says who writes it" : `it is written by ${writer}`}`,
    ),
    ...(dryRunPolicies.length > 0 ? [`In dryRun: ${dryRunPolicies.join(", ")}`] : []),
    ...(otherTaints.length > 0 ? [`Taints that are not restock's: ${otherTaints.join(", ")}`] : []),
  ];
}

export function printNodes(nodes: readonly NodeStatus[], wide: boolean, now: number): void {
  printTable(
    ["NODE", "STATE", "RESOURCE", "DECLARED", "ACTUAL", "IN-USE", ...(wide ? ["POLICY", "LIST"] : [])],
    nodes.flatMap((node) => rowsOf(node, wide)),
  );
  for (const node of nodes) {
    const lines = [...explanation(node, now, wide ? Infinity : SHOWN), ...(nodes.length === 1 ? background(node) : [])];
    if (lines.length === 0) continue;
    print();
    print(paint("bold", `${node.name}:`));
    for (const line of lines) print(`  ${line}`);
  }
}
