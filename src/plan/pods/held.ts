// The pods that the stand-in got admitted, and whose containers the kubelet holds back until the real plugin registers.

import type { Container } from "../../model/container.ts";
import { hasStarted, type Pod, podId } from "../../model/pod.ts";
import { isStandingIn, type StandInReport, standInReportOf, wasThereFor } from "../../model/stand-in.ts";
import { parseTime } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import type { PolicyProblem } from "../effects.ts";
import type { Values } from "../values/values.ts";
import { exposuresOf, podProblem } from "./missing-devices.ts";

export interface HeldPod {
  readonly pod: Pod;
  readonly resource: string;
}

/** The pods from before the stand-in's turn with a container that `waits`, for a resource that it answered for. */
function waiting(
  { pods }: Context,
  report: StandInReport,
  waits: (pod: Pod, container: Container, resource: string) => boolean,
): HeldPod[] {
  return (pods.items ?? [])
    .filter((pod) => hasStarted(pod) && !pod.terminating && wasThereFor(report, pod))
    .flatMap((pod) => {
      const [resource] = pod.containers
        .filter(({ state }) => state === "waiting")
        .flatMap((each) => each.resources.filter((name) => report.registered.includes(name) && waits(pod, each, name)));
      return resource === undefined ? [] : { pod, resource };
    });
}

export function heldPods(context: Context, { node, listed }: Values): HeldPod[] {
  const report = standInReportOf(node);
  // On a name that restock watches, a plugin that has been back and has gone again holds nothing.
  const hasYetToReport = (name: string) =>
    !listed.plugins.includes(name) ||
    exposuresOf(context, listed).some((each) => each.name === name && each.pluginAt === undefined);
  const isAwaited = (name: string) => (isStandingIn(node) || !node.allocatable.get(name)) && hasYetToReport(name);
  return report ? waiting(context, report, (_pod, _container, name) => isAwaited(name)) : [];
}

/** The kept pods that ran before the boot and have not since. The kubelet's back-off can outlast the plugin's return. */
export function podsYetToRestart(context: Context): HeldPod[] {
  const report = standInReportOf(context.node);
  const leftAt = parseTime(report?.leftAt) ?? 0;
  // A container's time is in whole seconds.
  const hasYetToRestart = ({ stage }: Pod, { restarts, startedAt = 0 }: Container) =>
    (stage === "running" || restarts > 0) && startedAt + 1000 <= leftAt;
  return report ? waiting(context, report, hasYetToRestart) : [];
}

export const heldProblems = (context: Context, held: readonly HeldPod[]): PolicyProblem[] =>
  held.flatMap(({ pod, resource }) => {
    const message = `${podId(pod)} is held after the reboot, and starts once the plugin for ${resource} has registered`;
    return podProblem(context, resource, "PodHeld", message);
  });
