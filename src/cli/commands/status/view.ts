import { isLive, isValid, type Policy } from "../../../api/policy.ts";
import type { PolicyStatus } from "../../../api/status.ts";
import { byName } from "../../../model/collections.ts";
import { plural } from "../../../model/text.ts";
import { describeRollout } from "../../../plan/index.ts";
import type { Fleet } from "../../fleet.ts";
import { type Cell, paint, print, printTable } from "../../terminal.ts";
import { type NodeStatus, policyLine, problemNodes } from "./query.ts";
import { printNodes } from "./view-nodes.ts";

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
