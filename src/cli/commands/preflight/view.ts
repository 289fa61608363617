import { explain } from "../../../kubelet/explain.ts";
import { type NodeEvent, reasonOf } from "../../../kubelet/refusal.ts";
import { podId } from "../../../model/pod.ts";
import { plural } from "../../../model/text.ts";
import { note, paint, print, printTable } from "../../terminal.ts";
import type { Preflight } from "./query.ts";

export function printResults(results: readonly Preflight[], wide: boolean): void {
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

export function printSummary(results: readonly Preflight[], event: NodeEvent): void {
  const safe = results.filter(({ verdict }) => verdict === "safe").length;
  const refusals = results.flatMap((result) => result.refusals);
  const certain = refusals.filter(({ certainty }) => certainty === "certain").length;
  note(
    `${safe} of ${plural(results.length, "node")} safe for a ${event}: ${plural(certain, "pod")} would be refused, and ${refusals.length - certain} might be.`,
  );
  const excused = results.flatMap((result) => result.excused).length;
  if (excused > 0) note(`Not held against a node: ${plural(excused, "pod")} of a DaemonSet, which no drain moves.`);
}
