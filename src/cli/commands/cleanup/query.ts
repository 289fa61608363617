import { livePoliciesOf, type Policy } from "../../../api/policy.ts";
import { conditionOf, type Node, type RawNode, RESOURCES_READY, RESTART_SAFE } from "../../../model/node.ts";
import { isGateTaint, OWN_TAINT_VALUE } from "../../../model/taint.ts";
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

/** Takes all that restock wrote off a node. A gate's taint goes too, since nothing would be left to lift it. */
export function cleanup(node: Node, policies: readonly Policy[], keepValues: boolean): Writes {
  const record = readRecord(node);
  const ownZeroes = record.plugins.filter(
    (name) => isExactly(valueOn(node, name), 0) && !node.kubeletWrote?.includes(name),
  );
  const names = keepValues ? [] : [...new Set([...record.advertised, ...ownZeroes])];
  const named = livePoliciesOf(policies, node).map(({ spec }) => spec.gate?.taintKey);
  const lifted = node.taints.filter(
    (taint) =>
      isGateTaint(taint) &&
      (taint.key.startsWith("restock.dev/") || taint.value === OWN_TAINT_VALUE || named.includes(taint.key)),
  );
  return {
    ...noWrites(node),
    changes: names
      .filter((name) => !isExactly(valueOn(node, name), undefined))
      .map((name) => changeOf(node, "withdraw", name, undefined, { kind: "cleanup" })),
    annotations: changedAnnotations(node, {
      ...NO_RECORD,
      [LABELS_IN_USE]: undefined,
      [RELEASE_NOW]: undefined,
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
