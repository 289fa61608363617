// Whether the gates can close and open.

import { isLive, isValid, type Policy, selects } from "../../../api/policy.ts";
import { type KubeClient, MERGE } from "../../../kube/client.ts";
import { editNode } from "../../../kube/nodes.ts";
import { sortedSet } from "../../../model/collections.ts";
import { DEFAULT_TAINT_KEY } from "../../../model/names.ts";
import type { Node } from "../../../model/node.ts";
import { isGateTaint, OWN_TAINT_VALUE } from "../../../model/taint.ts";
import { someOf } from "../../../model/text.ts";
import type { DaemonSet } from "../../../model/workload.ts";
import { carries, orphanedGateKeys } from "../../../plan/index.ts";
import type { Install } from "../../install.ts";
import { gateToleration, keptOff, toleratesGate } from "../../kept-off.ts";
import { dryRun } from "./dry-run.ts";
import { failed, passed, type Result, unproved, warned } from "./result.ts";

export const gatesOf = (policies: readonly Policy[]) =>
  policies.filter(isValid).flatMap((policy) => (policy.spec.gate ? { policy, key: policy.spec.gate.taintKey } : []));

export function checkOwnTolerations({ tolerations }: Install, policies: readonly Policy[]): Result {
  const lacking = sortedSet([DEFAULT_TAINT_KEY, ...gatesOf(policies).map(({ key }) => key)]).filter(
    (key) => !toleratesGate(tolerations, key),
  );
  return lacking.length === 0
    ? passed("tolerations", "restock tolerates every gate's taint")
    : failed(
        "tolerations",
        `restock does not tolerate ${lacking.join(", ")}, so a gate could keep restock's own pods from being scheduled`,
        `add ${lacking.join(" and ")} to the Helm value gateTaintKeys`,
      );
}

export function checkDaemonSets(
  daemonSets: readonly DaemonSet[],
  nodes: readonly Node[],
  policies: readonly Policy[],
): Result[] {
  const faults = new Map<string, Result>();
  for (const { policy, key } of gatesOf(policies)) {
    for (const id of new Set(
      nodes.filter((node) => selects(policy, node)).flatMap((node) => keptOff(daemonSets, node, key)),
    )) {
      const fix = `give it the toleration ${gateToleration(key)}; if it should wait for the gate, pass --ignore-daemonset ${id}`;
      faults.set(
        `${id} ${key}`,
        failed("daemonsets", `the gate ${key} keeps the DaemonSet ${id} off starting nodes`, fix),
      );
    }
  }
  return faults.size > 0 ? [...faults.values()] : [passed("daemonsets", "no gate keeps a DaemonSet off a node")];
}

export function checkOrphans(nodes: readonly Node[], policies: readonly Policy[]): Result {
  const orphans = nodes.flatMap((node) => orphanedGateKeys(node, policies).map((key) => ({ name: node.name, key })));
  const [first] = orphans;
  if (!first) return passed("nodes", "every gated node has a policy to open it");
  const names = someOf(sortedSet(orphans.map(({ name }) => name)), 5);
  return failed(
    "nodes",
    `no policy will open the gate on ${names}`,
    `select them with a policy that has the gate, or kubectl taint node ${first.name} ${first.key}:NoSchedule-`,
  );
}

const CHECK = "taints";

/** Tries the write that would come next on this node: lifting the taint if it is there, and else adding it. */
const toggle = (client: KubeClient, user: string, first: Node, key: string) =>
  editNode(client, first, async (node) => {
    const lifts = carries(node, key);
    const taints = lifts
      ? node.taints.filter((taint) => !(isGateTaint(taint) && taint.key === key))
      : [...node.taints, { key, value: OWN_TAINT_VALUE, effect: "NoSchedule" }];
    const body = { metadata: { resourceVersion: node.resourceVersion }, spec: { taints } };
    const outcome = await dryRun(client, user, { verb: "patch", name: node.name, contentType: MERGE, body });
    const what = lifts ? `remove ${key} from ${node.name}` : `add ${key} to ${node.name}`;
    return outcome.kind === "accepted" && carries(outcome.node, key) === lifts
      ? ({ kind: "refused", why: "in a dry run, something undid the change", what } as const)
      : { ...outcome, what };
  });

/** One node that has the taint and one that lacks it, as far as there are any. */
const samplesOf = (nodes: readonly Node[], key: string): Node[] =>
  [true, false].flatMap((isTainted) => nodes.find((node) => carries(node, key) === isTainted) ?? []);

/** RBAC is not the last word on a taint. An admission policy may refuse the write, as AKS's Deployment Safeguards do. */
export async function checkTaints(
  client: KubeClient,
  { user }: Install,
  nodes: readonly Node[],
  policies: readonly Policy[],
): Promise<Result> {
  if (nodes.length === 0) return unproved(CHECK, "there is no node to try a taint on");
  const gates = gatesOf(policies.filter(isLive));
  const fix =
    `exempt ${user} from the admission policy that stops it; on AKS, that is "Cannot Edit Individual Nodes" in ` +
    "Deployment Safeguards, which has allowedUsers, and a node pool's own taint can never be removed";

  const proved: string[] = [];
  for (const key of gates.length > 0 ? sortedSet(gates.map(({ key }) => key)) : [DEFAULT_TAINT_KEY]) {
    const selected = nodes.filter((node) => gates.some((gate) => gate.key === key && selects(gate.policy, node)));
    for (const node of samplesOf(selected.length > 0 ? selected : nodes, key)) {
      const outcome = await toggle(client, user, node, key);
      if (outcome.kind === "untried") return unproved(CHECK, outcome.why);
      if (outcome.kind === "refused")
        return gates.length > 0
          ? failed(CHECK, `restock cannot ${outcome.what}; ${outcome.why}`, fix)
          : warned(
              CHECK,
              `no policy has a gate yet, and with one restock could not ${outcome.what}; ${outcome.why}`,
              fix,
            );
      proved.push(outcome.what);
    }
  }
  return passed(CHECK, `a dry run as restock's service account shows that it can ${proved.join(", and ")}`);
}
