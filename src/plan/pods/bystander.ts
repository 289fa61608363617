// Most pods that come and go cannot change their node's plan. The controller asks here before it plans for one.

import { refusals } from "../../kubelet/admission.ts";
import { fitTogether } from "../../kubelet/fit.ts";
import type { Node } from "../../model/node.ts";
import { hasStarted, isDaemon, type Pod } from "../../model/pod.ts";
import { labelsNeededBy } from "./labels-in-use.ts";

/** It takes nothing from another pod but native resources, is no plugin or stand-in, and would be admitted again alone. */
function isBystander(pod: Pod, node: Node): boolean {
  if (pod.containers.length + pod.hostPorts.length > 0 || pod.static || isDaemon(pod)) return false;
  if ([...pod.requests.keys()].some((name) => name.includes("/"))) return false;
  const no = () => false;
  const alone = { node, pods: [pod], event: "restart", now: 0, change: {}, lacks: no, wasAtRisk: no } as const;
  return !hasStarted(pod) || refusals({ ...alone, writerOf: () => "unknown" }).length === 0;
}

/** Whether the plan stays the same as a pod goes from one of its `versions` to the other. `others` are the node's other pods. */
export function changesNoPlan(node: Node, others: readonly Pod[], versions: readonly Pod[]): boolean {
  const isNeededAnyway = (label: string) => others.some((other) => labelsNeededBy(other, node).includes(label));
  return versions.every(
    (pod) =>
      isBystander(pod, node) &&
      (!hasStarted(pod) || (fitTogether(pod, others, node) && labelsNeededBy(pod, node).every(isNeededAnyway))),
  );
}
