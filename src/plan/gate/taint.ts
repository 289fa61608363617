import { isValid, livePoliciesOf, type Policy, type ValidPolicy } from "../../api/policy.ts";
import { isGateKey } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import type { Taint } from "../../model/taint.ts";

/** The value of the taints that restock adds. It may lift those even after their policy has gone. */
export const OWN_TAINT_VALUE = "restock";

export const isGateTaint = ({ key, effect }: Taint): boolean => effect === "NoSchedule" && isGateKey(key);

export const carries = (node: Node, key: string): boolean =>
  node.taints.some((taint) => taint.key === key && isGateTaint(taint));

/** The gate taints on a node that no live policy will ever lift. A startup taint counts only if some policy names it. */
export function orphanedGateKeys(node: Node, policies: readonly Policy[]): string[] {
  const keys = node.taints.filter(isGateTaint).map(({ key }) => key);
  const hasKey = (key: string) => (policy: ValidPolicy) => policy.spec.gate?.taintKey === key;
  return keys
    .filter((key) => key.startsWith("restock.dev/") || policies.filter(isValid).some(hasKey(key)))
    .filter((key) => !livePoliciesOf(policies, node).some(hasKey(key)));
}
