import { isLive, isValid, type Policy } from "../../../api/policy.ts";
import type { PolicyStatus } from "../../../api/status.ts";
import { byName, groupBy } from "../../../model/collections.ts";
import { PAUSED } from "../../../model/node.ts";
import { podId } from "../../../model/pod.ts";
import { namesOf, plural, someOf } from "../../../model/text.ts";
import { describeRollout } from "../../../plan/index.ts";
import { coverageAt, type NodeProtection } from "../../coverage.ts";
import type { Fleet } from "../../fleet.ts";
import { gateToleration } from "../../kept-off.ts";
import { type Cell, duration, paint, print, printTable } from "../../terminal.ts";
import { decidingGates, isMaybeDegraded, type NodeStatus, policyLine, problemNodes } from "./query.ts";

/** How many nodes with problems are shown unasked, so that a fleet fits on one screen. */
const SHOWN_NODES = 3;

function remarkOn(policy: Policy, stored: PolicyStatus | undefined, news: readonly string[]): Cell {
  if (!isValid(policy)) return paint("red", `broken: ${policy.error}`);
  const stalled = stored?.conditions?.find(({ type }) => type === "Stalled");
  if (stalled) return paint("red", `${stalled.reason}: ${stalled.message}`);
  return policy.spec.dryRun ? "dryRun" : news.join("; ");
}

export function printSummary(
  concerned: readonly NodeStatus[],
  all: readonly NodeStatus[],
  { policies, statuses, now }: Fleet,
): void {
  const problems = problemNodes(concerned);
  if (problems.length > 0) {
    printNodes(problems.slice(0, SHOWN_NODES), false, now);
    print();
  }
  if (problems.length > SHOWN_NODES) {
    print(
      `Problems on ${plural(problems.length - SHOWN_NODES, "more node")}: restock status --problems shows them all.`,
    );
    print();
  }
  if (policies.length === 0) return;
  printTable(
    ["POLICY", "NODES", "READY", "WAITING", "DEGRADED", "DOWN", "NOTE"],
    policies.toSorted(byName).map((policy) => {
      const { nodes: selected, ready, waiting, degraded, maybeDegraded, down, rollouts } = policyLine(policy, all);
      const ailing = maybeDegraded > 0 ? `${degraded - maybeDegraded} (+${maybeDegraded} maybe)` : degraded;
      const states = [ready, waiting, ailing, down].map((count) => (isLive(policy) ? String(count) : "-"));
      const losing = all.filter(({ releases }) => releases.some((each) => each.policy === policy.name)).length;
      const news = [
        ...(losing > 0 ? [`ReleasePending on ${plural(losing, "node")}`] : []),
        ...rollouts.map(describeRollout),
      ];
      return [policy.name, String(selected), ...states, remarkOn(policy, statuses.get(policy.name), news)];
    }),
  );
}

export function printCoverage(nodes: readonly NodeProtection[]): void {
  if (nodes.every(({ devices }) => devices.length === 0)) return;
  print();
  for (const event of ["reimage", "reboot"] as const) {
    const { total, covered, gaps } = coverageAt(event, nodes);
    const count = paint(covered === total ? "green" : "yellow", `${covered} of ${plural(total, "node")}`);
    print(`Protected at a ${event}: `, count, " with devices.");
    for (const { nodes, why, fix } of gaps.slice(0, SHOWN)) print(`  Not ${namesOf(nodes)}: ${why}. Fix: ${fix}.`);
    if (gaps.length > SHOWN) print(`  And ${plural(gaps.length - SHOWN, "more cause")}; name a node to see its own.`);
    if (event === "reboot" && covered > 0)
      print("  A kubelet may end its pods at an orderly shutdown. There the stand-in covers only a crash.");
  }
}

/** Lists of pods are cut to this many, so that a node fits on one screen. */
const SHOWN = 5;

const STATE_COLOURS = { ready: "green", down: "red", degraded: "red", waiting: "yellow", unmanaged: "yellow" } as const;

function stateCell(node: NodeStatus): Cell {
  const { state, paused, podsAtRisk, restartSafe } = node;
  const risk = restartSafe === "False" ? "at-risk" : "maybe-at-risk";
  const flags = [...(podsAtRisk.length > 0 ? [risk] : []), ...(paused ? ["paused"] : [])];
  const colour = state === "ready" && podsAtRisk.length > 0 ? "yellow" : STATE_COLOURS[state];
  return paint(colour, [isMaybeDegraded(node) ? "maybe-degraded" : state, ...flags].join(","));
}

function declaredCell({ declared, list }: NodeStatus["resources"][number]): string {
  if (declared === null) return "?";
  return list === "advertise" || list === "nodeConditions" ? declared : `>=${declared}`;
}

function when(time: string, now: number): string {
  const ahead = Date.parse(time) - now;
  return `${time} (${ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`})`;
}

type Gate = NodeStatus["gates"][number];

/** Without the pause, restock would put the taint back. */
const byHand = (node: string, key: string): string[] => [
  `To open it by hand: kubectl annotate node ${node} ${PAUSED}=true && kubectl taint node ${node} ${key}:NoSchedule-`,
  "restock leaves the node alone, also at a reboot, until that annotation is removed",
];

function whyNoneOpens({ policies, dryRunPolicies }: NodeStatus): string {
  const say = (names: readonly string[], ofOne: string, ofMany: string) =>
    names.length === 0
      ? []
      : [names.length === 1 ? `the policy ${names[0]} ${ofOne}` : `the policies ${someOf(names, SHOWN)} ${ofMany}`];
  const reasons = [
    ...say(policies, "has no gate with this key", "have no gate with this key"),
    ...say(dryRunPolicies, "is in dryRun", "are in dryRun"),
  ];
  return reasons.length > 0
    ? `no policy opens it: ${reasons.join(", and ")}`
    : "no policy selects this node to open it";
}

function gateState(node: NodeStatus, gate: Gate, now: number): string[] {
  const { key, policy, since, timesOutAt, onTimeout, whileRunning } = gate;
  if (whileRunning)
    return [
      `Gate ${key} was closed on the running node, and opens when the node has everything again`,
      ...byHand(node.name, key),
    ];
  if (!policy) return [`Gate ${key} is closed, and ${whyNoneOpens(node)}`];
  if (!since || !timesOutAt) return [`Gate ${key} is closed; its timeout is not running`];
  const closed = `Gate ${key} is closed since ${when(since, now)}`;
  if (Date.parse(timesOutAt) > now)
    return [
      `${closed}; times out ${when(timesOutAt, now)}, and then ${onTimeout === "Hold" ? "stays closed" : "opens"}`,
    ];
  if (onTimeout !== "Hold") return [`${closed}; it timed out ${when(timesOutAt, now)}, and has yet to be opened`];
  return [
    `Gate ${key} timed out, and is held since ${when(timesOutAt, now)}; it opens when the node has everything`,
    ...byHand(node.name, key),
  ];
}

function describeGate(node: NodeStatus, gate: Gate, now: number): string[] {
  const untolerating = (title: string, ids: readonly string[]) =>
    ids.length > 0 ? [`${title}: ${someOf(ids, SHOWN)}. They need the toleration ${gateToleration(gate.key)}`] : [];
  return [
    ...gateState(node, gate, now),
    ...untolerating("DaemonSets kept off", gate.keptOff),
    ...untolerating("Pods that are here, but would not come back while the gate is closed", gate.wouldNotReturn),
  ];
}

/** Everything about a node that its table rows do not say. */
function explanation(node: NodeStatus, now: number, limit: number): string[] {
  const since = node.missingSince ? ` since ${when(node.missingSince, now)}` : "";
  const listed = (title: string, items: readonly string[]) =>
    items.length > 0 ? [`${title}: ${someOf(items, limit, "; ")}`] : [];
  const holders = node.resources.flatMap(({ heldBy }) => heldBy);
  const withoutDevice = (wanted: string) =>
    node.podsWithoutDevice
      .filter(({ certainty }) => certainty === wanted)
      .map((pod) => `${podId(pod)} (${pod.resource}, ${pod.certainty})`);
  return [
    ...(node.state === "down" ? ["The node is down: its Ready is Unknown, or it is out-of-service"] : []),
    ...new Set(
      node.resources
        .filter(({ message }) => message !== null)
        .map(({ message, missing }) => `${missing ? `Missing${since}: ` : ""}${message}`),
    ),
    ...[...groupBy(holders, ({ resource }) => resource)].flatMap(([resource, pods]) =>
      listed(`Pods that hold ${resource}`, [...new Set(pods.map((pod) => `${podId(pod)} (${pod.amount})`))]),
    ),
    ...decidingGates(node).flatMap((gate) => describeGate(node, gate, now)),
    ...node.releases.flatMap(({ message, policy }) => [
      `ReleasePending: ${message}`,
      `If that is intended, do it now with: restock release ${node.name} --policy ${policy}`,
    ]),
    ...node.turns.map(
      ({ resource, from, to, at }) =>
        `${resource} goes from ${from} to ${to} when the rollout reaches this node, ${when(at, now)}`,
    ),
    ...node.notes.slice(0, limit),
    ...(node.notes.length > limit ? [`and ${node.notes.length - limit} more; -o wide shows all`] : []),
    ...listed("Not written yet (if this lasts, run restock check)", node.unwritten),
    ...listed(
      "Refused by the kubelet",
      node.refusedPods.map((pod) => `${podId(pod)} (${pod.reason})`),
    ),
    ...listed(
      "Held since the reboot, until the plugin registers",
      node.heldPods.map((pod) => `${podId(pod)} (${pod.resource})`),
    ),
    ...listed(
      "Without their device (restart the container once the plugin is back, or recreate the pod)",
      withoutDevice("certain"),
    ),
    ...listed("May be without their device (not certain; look in the container)", withoutDevice("possible")),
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

/** One row for all the policies that ask the same, and none for a policy that another overrules. */
function mergedResources({ resources }: NodeStatus): NodeStatus["resources"] {
  const winners = resources.filter(({ overruled }) => !overruled).map(({ name }) => name);
  const shown = resources.filter((each) => !isEmpty(each) && !(each.overruled && winners.includes(each.name)));
  return [...groupBy(shown, ({ name, list, declared }) => `${name} ${list} ${declared}`).values()].flatMap((same) =>
    same.slice(0, 1).map((first) => ({
      ...first,
      policy: same.map(({ policy }) => policy).join(","),
      missing: same.some(({ missing }) => missing),
    })),
  );
}

function rowsOf(node: NodeStatus, wide: boolean): Cell[][] {
  const row = (cells: Cell[], more: Cell[]) => [node.name, stateCell(node), ...cells, ...(wide ? more : [])];
  const declared = mergedResources(node).map((each) => {
    const actual = each.missing ? paint("red", each.actual ?? "?") : (each.actual ?? "?");
    return row([each.name, declaredCell(each), actual, each.inUse ?? "-"], [each.policy, each.list]);
  });
  const leaving = node.releases.flatMap(({ advertised, plugins }) => [...advertised, ...plugins]);
  const undeclared = node.undeclared.filter(({ name }) => node.policies.length === 0 || leaving.includes(name));
  const rows = [
    ...declared,
    ...undeclared.map(({ name, actual, inUse }) => row([name, "-", actual, inUse], ["-", "-"])),
  ];
  return rows.length > 0 ? rows : [row(["-", "-", "-", "-"], [node.policies.join(",") || "-", "-"])];
}

/** What is worth saying only of a node that was asked for. */
function background({ policies, undeclared, dryRunPolicies, otherTaints }: NodeStatus): string[] {
  return [
    ...(policies.length === 0 ? ["No policy is in effect on this node"] : []),
    ...undeclared.map(
      ({ name, writer }) =>
        `${name} is not declared; ${writer === null ? "its writer is unknown" : `it is written by ${writer}`}`,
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
