// Most pods that come and go cannot change their node's plan. The controller asks here before it plans for one.

import { refusals } from "../../kubelet/admission.ts";
import { isPassedOver } from "../../kubelet/devices.ts";
import { fitTogether } from "../../kubelet/fit.ts";
import type { Container } from "../../model/container.ts";
import { interner } from "../../model/memo.ts";
import type { Node } from "../../model/node.ts";
import { hasStarted, isDaemon, type Pod } from "../../model/pod.ts";
import { standInReportOf } from "../../model/stand-in.ts";
import { parseTime } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import type { UnusedLabels } from "../input.ts";
import { labelsNeededBy } from "./labels-in-use.ts";
import type { MissingDevice } from "./missing-devices.ts";

/** Which extended resources a pod can take and give back on a node, with no effect on its plan. */
export interface Routine {
  readonly names: readonly string[];
  /** Those that the kubelet lists in the status of each running container. */
  readonly listed: readonly string[];
  /** A pod that is no younger than this may have met the last boot. */
  readonly since: number;
}

const sharedNames = interner<readonly string[]>();

/** For a node to which its plan writes nothing, so that its record is up to date. */
export function routineOf(context: Context, missing: readonly MissingDevice[]): Routine | undefined {
  const { node, pods, record, ownership, isServed } = context;
  const { names: listed = [], upgradedAt } = record.healthReported ?? {};
  if (!isServed || pods.freshness !== "current" || missing.length > 0 || upgradedAt) return undefined;
  const isThere = (name: string) => !!node.capacity.get(name) && !!node.allocatable.get(name);
  // A value above the declared one follows its pods down.
  const isAsDeclared = (name: string) => ownership.advertised.get(name)?.entry.count === node.allocatable.get(name);
  const boots = [...record.exposed, record.lastBoot].map((each) => each?.seenAt ?? 0);
  return {
    names: sharedNames([...record.plugins, ...record.advertised.filter(isAsDeclared)].filter(isThere)),
    listed,
    since: Math.max(...boots, parseTime(standInReportOf(node)?.leftAt) ?? 0),
  };
}

/** It has yet to be admitted, or it is past its start, and the kubelet has listed its devices if it lists any. */
function holdsRoutinely(pod: Pod, others: readonly Pod[], { names, listed, since }: Routine): boolean {
  const isRoutine = ({ role, resources, devices, restarts, startedAt }: Container) =>
    restarts === 0 &&
    (hasStarted(pod) || startedAt === undefined) &&
    devices.every((name) => listed.includes(name)) &&
    resources.every((name) => {
      const isAwaited = role === "main" && pod.stage === "running" && !pod.terminating && listed.includes(name);
      const all = [pod, ...others];
      const isAnyPassedOver = all.some((each) => isPassedOver(each, name, all));
      return names.includes(name) && (!isAwaited || devices.includes(name)) && !isAnyPassedOver;
    });
  // A pod that is still starting sets a deadline.
  return pod.stage !== "admitted" && pod.createdAt > since && pod.containers.every(isRoutine);
}

/** It takes nothing that another pod needs, is no plugin or stand-in, and would be admitted again. */
function isBystander(pod: Pod, node: Node, others: readonly Pod[], routine: Routine | undefined): boolean {
  if (pod.hostPorts.length + pod.draResources.length > 0 || pod.static || isDaemon(pod)) return false;
  if (pod.stage === "finished") return false;
  const asked = [...pod.requests.keys()].filter((name) => name.includes("/"));
  if (!asked.every((name) => routine?.names.includes(name))) return false;
  if (asked.length + pod.containers.length > 0 && !(routine && holdsRoutinely(pod, others, routine))) return false;
  if (!hasStarted(pod)) return true;
  const no = () => false;
  const alone = { node, pods: [pod], event: "restart", now: 0, change: {}, lacks: no, wasAtRisk: no } as const;
  return fitTogether(pod, others, node) && refusals({ ...alone, writerOf: () => "unknown" }).length === 0;
}

interface LastPlan {
  readonly routine?: Routine | undefined;
  /** Kept up to date with `labelsUsedBy`. */
  readonly unusedLabels?: UnusedLabels | undefined;
}

/** Whether the plan stays the same as a pod goes from one of its `versions` to the other. `others` are the node's other pods. */
export function changesNoPlan(
  node: Node,
  others: readonly Pod[],
  versions: readonly Pod[],
  { routine, unusedLabels }: LastPlan = {},
): boolean {
  // An unused label is still listed, and a plan is due when its time is up.
  const staysListed = (label: string) =>
    (routine && unusedLabels?.has(label)) || others.some((other) => labelsNeededBy(other, node).includes(label));
  return versions.every(
    (pod) => isBystander(pod, node, others, routine) && labelsNeededBy(pod, node).every(staysListed),
  );
}
