import { isValid, livePoliciesOf, type Policy, type ValidPolicy } from "../../api/policy.ts";
import type { Node } from "../../model/node.ts";
import { isGateTaint } from "../../model/taint.ts";

export interface TaintChange {
  readonly action: "add" | "lift";
  readonly key: string;
  /** For people. */
  readonly why: string;
}

export const describeTaintChange = ({ action, key, why }: TaintChange): string =>
  `${action} the taint ${key}:NoSchedule (${why})`;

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
