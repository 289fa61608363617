import { namesOf, plural } from "../../../model/text.ts";
import { contextOf, protectionOf } from "../../../plan/index.ts";
import { coverageAt } from "../../coverage.ts";
import type { Fleet } from "../../fleet.ts";
import { passed, type Result, warned } from "./result.ts";

/** Only a warning, since leaving a resource out may be meant. */
export function checkCoverage({ nodes, inputOf }: Fleet): Result[] {
  const all = nodes.map((node) => ({ name: node.name, ...protectionOf(contextOf(inputOf(node))) }));
  const { total, gaps } = coverageAt("reimage", all);
  if (gaps.length === 0) return [passed("coverage", `a live policy lists every device, on ${plural(total, "node")}`)];
  return gaps.map(({ nodes, why, fix }) =>
    warned("coverage", `a reimage of ${namesOf(nodes)} could start pods without their device: ${why}`, fix),
  );
}
