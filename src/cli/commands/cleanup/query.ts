import { livePoliciesOf } from "../../../api/policy.ts";
import { unmetPlacement } from "../../../kubelet/placement.ts";
import { own } from "../../../model/collections.ts";
import { STAND_IN } from "../../../model/names.ts";
import { conditionOf, namesOn, type RawNode, RESOURCES_READY, RESTART_SAFE } from "../../../model/node.ts";
import { isRequested, type Pod } from "../../../model/pod.ts";
import { lastStandInReport } from "../../../model/stand-in.ts";
import { isGateTaint, OWN_TAINT_VALUE } from "../../../model/taint.ts";
import type { PlanInput } from "../../../plan/index.ts";
import {
  changedAnnotations,
  changeOf,
  isExactly,
  LABELS_IN_USE,
  NO_RECORD,
  noWrites,
  RELEASE_NOW,
  readRecord,
  valueOn,
  type Writes,
} from "../../../plan/index.ts";

export interface Cleanup extends Writes {
  /** The values that stay, each with the pods that need it. */
  readonly needed: readonly { readonly resource: string; readonly pods: readonly Pod[] }[];
}

export interface Scope {
  readonly keepValues?: boolean;
  readonly force?: boolean;
}

/** Takes all that restock wrote off a node. A gate's taint goes too, since nothing would be left to lift it. */
export function cleanup({ node, policies, pods, queued = [] }: PlanInput, { keepValues, force }: Scope = {}): Cleanup {
  const record = readRecord(node);
  const ownZeroes = record.plugins.filter(
    (name) => isExactly(valueOn(node, name), 0) && !node.kubeletWrote?.includes(name),
  );
  // An earlier cleanup has taken the record, so only `managedFields` shows what that left.
  const left = force ? namesOn(node).filter((name) => own(node.othersWrote, name) === "restock") : [];
  const names = keepValues ? [] : [...new Set([...record.advertised, ...ownZeroes, ...left])];
  const users = force ? [] : [...(pods.items ?? []), ...queued.filter((pod) => !unmetPlacement(pod, node))];
  const values = names
    .filter((name) => !isExactly(valueOn(node, name), undefined))
    .map((resource) => ({ resource, pods: users.filter((pod) => isRequested([pod], resource)) }));
  const named = livePoliciesOf(policies, node).map(({ spec }) => spec.gate?.taintKey);
  const lifted = node.taints.filter(
    (taint) =>
      isGateTaint(taint) &&
      (taint.key.startsWith("restock.dev/") || taint.value === OWN_TAINT_VALUE || named.includes(taint.key)),
  );
  return {
    ...noWrites(node),
    needed: values.filter(({ pods }) => pods.length > 0),
    changes: values
      .filter(({ pods }) => pods.length === 0)
      .map(({ resource }) => changeOf(node, "withdraw", resource, undefined, { kind: "cleanup" })),
    annotations: changedAnnotations(node, {
      ...NO_RECORD,
      [LABELS_IN_USE]: undefined,
      [RELEASE_NOW]: undefined,
      // A stand-in that was installed by hand outlasts the chart.
      ...(lastStandInReport(node)?.podUID && { [STAND_IN]: undefined }),
    }),
    droppedConditions: [RESOURCES_READY, RESTART_SAFE].filter((type) => conditionOf(node, type)),
    taintChanges: lifted.map(({ key }) => ({ action: "lift", key, why: "cleanup" })),
    taints: node.taints.filter((taint) => !lifted.includes(taint)),
  };
}

/**
 * A merge patch that takes restock out of `managedFields`, where it stays as the last writer of the taints. An entry that
 * owns a value is kept: it is what shows that the kubelet did not write that value.
 */
export function managerPatch({ metadata: { resourceVersion, managedFields = [] } }: RawNode): object | undefined {
  const kept = managedFields.filter(
    ({ manager, fieldsV1 }) => manager !== "restock" || fieldsV1?.["f:status"]?.["f:capacity"],
  );
  // An empty list means "no change" to the API server; one empty entry clears it.
  return kept.length < managedFields.length
    ? { metadata: { resourceVersion, managedFields: kept.length > 0 ? kept : [{}] } }
    : undefined;
}
