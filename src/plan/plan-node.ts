import { isValid, selects, type ValidPolicy, withoutDryRun } from "../api/policy.ts";
import { byName } from "../model/collections.ts";
import { isPaused } from "../model/node.ts";
import { earliest } from "../model/time.ts";
import { decide } from "./decide.ts";
import { noWrites } from "./patch.ts";
import { type NodeRecord, policyRecordOf, readRecord } from "./state/record.ts";
import { withheld } from "./steps/policy-result.ts";
import type { Plan, PlanInput, PolicyResult, Writes } from "./types.ts";

/** The resource and taint changes of one plan that another does not have. */
export function changesBeyond(plan: Writes, other: Writes): Pick<Writes, "changes" | "taintChanges"> {
  return {
    changes: plan.changes.filter((a) => !other.changes.some((b) => a.resource === b.resource && a.to === b.to)),
    taintChanges: plan.taintChanges.filter(
      (a) => !other.taintChanges.some((b) => a.key === b.key && a.action === b.action),
    ),
  };
}

/** What a `dryRun` policy would do if it alone went live, beside what happens anyway. */
function preview(
  policy: ValidPolicy,
  input: PlanInput,
  record: NodeRecord,
  real: Plan,
): { verdict: PolicyResult; wakeAt: number | undefined } {
  const thawed = withoutDryRun(policy);
  const plan = decide(
    { ...input, policies: input.policies.map((other) => (other === policy ? thawed : other)) },
    record,
  );
  const judged = plan.results.find((verdict) => verdict.policy === thawed);
  const verdict: PolicyResult = {
    state: "released",
    inGracePeriod: true,
    wouldChange: false,
    problems: [],
    ...judged,
    policy,
    gate: undefined,
  };
  return {
    verdict: withheld(verdict, changesBeyond(plan, real), isPaused(input.node) ? "Paused" : "WouldChange"),
    wakeAt: plan.wakeAt,
  };
}

/** Everything restock decides about one node. The same input gives the same plan, whatever events were missed. */
export function planNode(input: PlanInput): Plan {
  const { node, now } = input;
  const record = readRecord(node);
  const real = decide(input, record);
  const previews = input.policies
    .filter(isValid)
    .filter((policy) => policy.spec.dryRun && (selects(policy, node) || policyRecordOf(record, policy.name)))
    .sort(byName)
    .map((policy) => preview(policy, input, record, real));
  const plan = isPaused(node)
    ? {
        ...real,
        ...noWrites(node),
        events: [],
        gateWaits: [],
        needsFreshSlices: false,
        results: real.results.map((verdict) => withheld(verdict, real, "Paused")),
      }
    : real;
  if (previews.length === 0) return plan;
  return {
    ...plan,
    results: [...plan.results, ...previews.map(({ verdict }) => verdict)],
    wakeAt: earliest([plan.wakeAt, ...previews.map(({ wakeAt }) => wakeAt)], now),
  };
}
