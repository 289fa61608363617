import type { Resize } from "../../../kubelet/change.ts";
import { explain } from "../../../kubelet/explain.ts";
import { type NodeEvent, reasonOf } from "../../../kubelet/refusal.ts";
import { groupBy } from "../../../model/collections.ts";
import { podId } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { namesOf, plural } from "../../../model/text.ts";
import { note, paint, print, printTable } from "../../terminal.ts";
import type { Preflight } from "./query.ts";

const MI = 2 ** 20;

export function printResults(results: readonly Preflight[], wide: boolean): void {
  const rows = results.flatMap(({ name, refusals, wontStart }) => {
    if (wontStart) return [[name, "-", "-", paint("red", "certain"), wontStart]];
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
    results.flatMap(({ name, refusals, wontStart }) =>
      (wontStart ? [] : refusals).map((refusal) => {
        const { fix } = explain(name, refusal);
        return fix.kind === "command" ? fix.text : `# ${podId(refusal.pod)} on ${name}: ${fix.text}`;
      }),
    ),
  );
  if (fixes.size === 0) return;
  print();
  print(paint("bold", "Fixes:"));
  for (const fix of fixes) print(`  ${fix}`);
}

/** Memory and storage to the nearest Mi, unless that would hide the change. */
function describeResize({ name, from, to }: Resize): string {
  const isBytes = (name === "memory" || name === "ephemeral-storage") && Math.abs(to - from) >= MI;
  const show = (amount: number) => formatAmount(name, isBytes ? Math.round(amount / MI) * MI : amount);
  return `${name} ${show(from)} -> ${show(to)}`;
}

/** What a configuration file does to the nodes' allocatable values, with like nodes on one line. */
export function printResizes(results: readonly Preflight[]): void {
  const starting = results.filter(({ wontStart }) => !wontStart);
  const groups = groupBy(starting, ({ resizes }) => resizes.map(describeResize).join(", "));
  for (const [resizes, group] of groups) {
    const names = namesOf(group, 3);
    note(resizes ? `Allocatable on ${names}: ${resizes}.` : `Allocatable on ${names} stays as it is.`);
  }
  if (starting.some(({ resizes }) => resizes.some(({ from, to }) => to > from)))
    note("Increases are ignored, since a kubelet flag or a drop-in file may keep the value low.");
}

export function printSummary(results: readonly Preflight[], event: NodeEvent): void {
  const safe = results.filter(({ verdict }) => verdict === "safe").length;
  const refusals = results.flatMap((result) => result.refusals);
  const certain = refusals.filter(({ certainty }) => certainty === "certain").length;
  note(
    `${safe} of ${plural(results.length, "node")} safe for a ${event}: ${plural(certain, "pod")} would be killed, and ${refusals.length - certain} might be.`,
  );
  const excused = results.flatMap((result) => result.excused).length;
  if (excused > 0) note(`DaemonSet pods do not make a node unsafe, since a drain cannot move them: ${excused} listed.`);
}
