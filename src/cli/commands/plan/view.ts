import { groupBy } from "../../../model/collections.ts";
import { podId } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { namesOf } from "../../../model/text.ts";
import { timestamp } from "../../../model/time.ts";
import { type Change, describeChange, isExactly, showChange } from "../../../plan/index.ts";
import { gateToleration } from "../../kept-off.ts";
import { type Cell, paint, print } from "../../terminal.ts";
import type { NodePlan, Protection } from "./query.ts";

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

export const asJson = ({ newWrongWriters: _, policies: __, ...node }: NodePlan) => ({
  ...node,
  turns: node.turns.map(({ policy, resource, at }) => ({ policy, resource, at: timestamp(at) })),
  changes: node.changes.map(changeJson),
  deferred: node.deferred.map(({ change, afterSeconds }) => ({ ...changeJson(change), afterSeconds })),
  jumps: node.jumps.map(showJump),
  taints: node.taints.map(({ action, key, why }) => ({ action, key, cause: why })),
});

const describeLoss = (lost: Protection): string =>
  lost.kind === "strip"
    ? `${lost.resource} would no longer be set to 0 at a boot`
    : `the gate ${lost.key} would no longer close`;

export function linesOf({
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
        `! The gate ${key} would close on the running node after ${afterSeconds} s, if maxNodes (${maxNodes}) allows`,
      ),
    ),
    ...new Set(problems.map(({ reason, message }) => `! ${reason}: ${message}`)),
    ...jumps.map((jump) => paint("red", `! ${describeJump(jump)}`)),
    ...pluginsKeptOff.map(({ kind, id, key }) =>
      paint(
        "red",
        `! The gate would keep the plugin's ${kind === "Pod" ? "pod" : kind} ${id} off the node, so its devices would never appear; it needs the toleration ${gateToleration(key)}`,
      ),
    ),
    ...keptOff
      .filter(({ daemonSet, key }) => !pluginsKeptOff.some((each) => each.id === daemonSet && each.key === key))
      .map(
        ({ daemonSet, key }) =>
          `! The gate keeps the DaemonSet ${daemonSet} off the node; it needs the toleration ${gateToleration(key)}`,
      ),
    ...removals.map((pod) => paint("red", `! Recovery would ${pod.action} ${podId(pod)}: ${pod.message}`)),
    ...stranded.map((pod) =>
      paint("red", `! A replacement for ${podId(pod)} could not be scheduled: no node has its ${pod.resource}`),
    ),
    ...podsAtRisk.map((pod) => paint("red", `! ${podId(pod)} would be at risk (${pod.reason}): ${pod.message}`)),
  ];
}

export function printGroups(plans: readonly NodePlan[], wide: boolean): void {
  const diffs = plans
    .map((each) => ({ name: each.name, lines: linesOf(each) }))
    .filter(({ lines }) => lines.length > 0);
  [...groupBy(diffs, ({ lines }) => JSON.stringify(lines)).values()].forEach((group, index) => {
    const names = namesOf(group, wide ? Infinity : 5);
    if (index > 0) print();
    print(paint("bold", group.length > 1 ? `${names} (${group.length} nodes):` : `${names}:`));
    for (const line of group[0]?.lines ?? []) print("  ", line);
  });
}
