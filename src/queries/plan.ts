// What applying some policies would do to one node, for `restock plan`.

import { livePoliciesOf, type ValidPolicy } from "../api/policy.ts";
import { costsAPod } from "../kubelet/refusal.ts";
import { sortedSet } from "../model/collections.ts";
import { isWrittenByAnother } from "../model/node.ts";
import { hasStarted, type Pod, podId } from "../model/pod.ts";
import type { DaemonSet } from "../model/workload.ts";
import { contextOf, type PlanInput } from "../plan/context.ts";
import { planNode } from "../plan/plan-node.ts";
import { podsAtRisk } from "../plan/state/at-risk.ts";
import { isExact } from "../plan/state/ownership.ts";
import { findingOf, type ShownFinding } from "./finding.ts";
import { keptOff } from "./kept-off.ts";

type Input = PlanInput & { readonly pods: readonly Pod[] };

/** Names that the new policies call a plugin's, though the node shows that someone else patched them in. */
function mislisted(input: Input, applied: readonly ValidPolicy[]): string[] {
  const { node, record, ownership } = contextOf(input);
  return [...ownership.plugins]
    .filter(([, matches]) => isExact(matches.filter(({ policy }) => applied.includes(policy))))
    .map(([name]) => name)
    .filter(
      (name) =>
        (node.capacity.get(name) ?? 0) > 0 && isWrittenByAnother(node, name) && !record.advertised.includes(name),
    );
}

/** `before` has the cluster's own policies; `applied` are added to them, or replace those of the same name. */
export function plan(before: Input, applied: readonly ValidPolicy[], daemonSets: readonly DaemonSet[]) {
  const { node, pods } = before;
  const after = {
    ...before,
    policies: [...before.policies.filter((old) => applied.every(({ name }) => name !== old.name)), ...applied],
  };
  const planned = planNode(after);
  const results = planned.results.filter(({ policy }) => applied.includes(policy));

  // A policy can only take room from a pod. That a device may be lost in a restart is none of its doing.
  const losses = planned.atRisk.filter(costsAPod);
  const alreadyAtRisk = new Set(
    losses.length > 0
      ? podsAtRisk(contextOf(before))
          .filter(costsAPod)
          .map(({ pod }) => podId(pod))
      : [],
  );
  const handPatched = mislisted(after, applied);
  const danger = (name: string) =>
    `${name} was not written by the kubelet, so nothing would bring it back after a strip; list it under advertise or waitFor`;
  const newlyAtRisk: ShownFinding[] = [
    ...losses.filter(({ pod }) => !alreadyAtRisk.has(podId(pod))).map((refusal) => findingOf(node.name, refusal)),
    ...handPatched.flatMap((resource) =>
      pods
        .filter((pod) => hasStarted(pod) && pod.requests.has(resource))
        .map(
          ({ namespace, name }): ShownFinding => ({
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
    changes: planned.changes,
    taints: planned.taintChanges,
    problems: [
      ...planned.results.flatMap(({ policy, problems }) =>
        problems
          .filter(({ reason }) => applied.includes(policy) || reason === "Conflict")
          .map((problem) => ({ policy: policy.name, ...problem })),
      ),
      ...handPatched.map((resource) => ({ policy: "", resource, reason: "HandPatched", message: danger(resource) })),
    ],
    podsAtRisk: newlyAtRisk,
    keptOff: gateKeys.flatMap((key) => keptOff(daemonSets, node, key).map((daemonSet) => ({ daemonSet, key }))),
  };
}

export type NodePlan = ReturnType<typeof plan>;
