// What applying some policies would do to one node, for `restock plan`.

import { livePoliciesOf, type ValidPolicy } from "../api/policy.ts";
import { sortedSet } from "../model/collections.ts";
import { isPattern } from "../model/names.ts";
import { hasStarted, type Pod } from "../model/pod.ts";
import type { DaemonSet } from "../model/workload.ts";
import { showChange } from "../plan/change.ts";
import { planNode } from "../plan/plan-node.ts";
import { resolve } from "../plan/state/ownership.ts";
import { readRecord } from "../plan/state/record.ts";
import type { PlanInput } from "../plan/types.ts";
import { keptOff } from "./kept-off.ts";
import { type Finding, findingOf, predict } from "./preflight.ts";

type Input = PlanInput & { readonly pods: readonly Pod[] };

/** Names that the new policies call a plugin's, though the node shows that someone else patched them in. */
function mislisted(input: Input, applied: readonly ValidPolicy[]): string[] {
  const { node } = input;
  const record = readRecord(node);
  return [...resolve(input, record).plugins]
    .filter(([, matches]) => matches.some(({ policy, entry }) => applied.includes(policy) && !isPattern(entry.name)))
    .map(([name]) => name)
    .filter(
      (name) =>
        (node.capacity.get(name) ?? 0) > 0 &&
        node.kubeletWrote?.includes(name) === false &&
        !record.advertised.includes(name),
    );
}

/** `before` has the cluster's own policies; `applied` are added to them, or replace those of the same name. */
export function forecast(before: Input, applied: readonly ValidPolicy[], daemonSets: readonly DaemonSet[]) {
  const { node, pods } = before;
  const after = {
    ...before,
    policies: [...before.policies.filter((old) => applied.every(({ name }) => name !== old.name)), ...applied],
  };
  const plan = planNode(after);
  const results = plan.results.filter(({ policy }) => applied.includes(policy));

  const alreadyAtRisk = new Set(
    plan.atRisk.length > 0
      ? predict(before, "restart")
          .filter(({ certainty }) => certainty === "certain")
          .map(({ pod }) => pod.uid + pod.name)
      : [],
  );
  const handPatched = mislisted(after, applied);
  const danger = (name: string) =>
    `${name} was not written by the kubelet, so nothing would bring it back after a strip; list it under advertise or waitFor`;
  const podsAtRisk: Finding[] = [
    ...plan.atRisk
      .filter(({ pod }) => !alreadyAtRisk.has(pod.uid + pod.name))
      .map((refusal) => findingOf(node.name, refusal)),
    ...handPatched.flatMap((resource) =>
      pods
        .filter((pod) => hasStarted(pod) && pod.requests.has(resource))
        .map(
          ({ namespace, name }): Finding => ({
            namespace,
            name,
            reason: `OutOf${resource}`,
            certainty: "possible",
            message: danger(resource),
          }),
        ),
    ),
  ];
  const gateKeys = sortedSet(livePoliciesOf(applied, node).flatMap(({ spec }) => spec.gate?.taintKey ?? []));
  return {
    name: node.name,
    selected: results.some(({ state }) => state !== "released"),
    changes: plan.changes.map((change) => ({
      action: change.action,
      resource: change.resource,
      ...showChange(change),
      cause: change.cause,
    })),
    taints: plan.taintChanges,
    problems: [
      ...plan.results.flatMap(({ policy, problems }) =>
        problems
          .filter(({ reason }) => applied.includes(policy) || reason === "Conflict")
          .map((problem) => ({ policy: policy.name, ...problem })),
      ),
      ...handPatched.map((resource) => ({ policy: "", resource, reason: "HandPatched", message: danger(resource) })),
    ],
    podsAtRisk,
    keptOff: gateKeys.flatMap((key) => keptOff(daemonSets, node, key).map((daemonSet) => ({ daemonSet, key }))),
  };
}

export type NodePlan = ReturnType<typeof forecast>;
