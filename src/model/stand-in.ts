// What the cluster shows of the stand-in. A node can forge all of it, so it bears only on that node.
import * as z from "zod";
import { own } from "./collections.ts";
import { forLast } from "./memo.ts";
import { covers, STAND_IN } from "./names.ts";
import { bootIdOf, type Node } from "./node.ts";
import { type Pod, podId } from "./pod.ts";
import { clip, plural } from "./text.ts";
import { parseTime } from "./time.ts";

/**
 * The one rule: while the kubelet shows the stand-in's own resource, no plugin's count on the node is believed. The
 * kubelet reports all counts in one write, so the stand-in's never come without it.
 */
export const isStandingIn = ({ allocatable }: Node): boolean => !!allocatable.get(STAND_IN);

/** A stand-in that has left leaves its capacities behind for five minutes, and that of its own resource too. */
export const mayHaveStandInCapacity = (node: Node, name: string): boolean =>
  isStandingIn(node) || (!!node.capacity.get(STAND_IN) && !node.allocatable.get(name));

export const describeStandingIn = (name: string): string =>
  `${name}: the stand-in is answering for device plugins, so the node's count is not believed yet`;

const names = z.array(z.string()).default([]);

const setupSchema = z.object({
  /** The stand-in of 0.3.0 gives no version, and no outcome. */
  version: z.string().optional(),
  /** systemd will run it at the next boot. */
  enabled: z.boolean().default(false),
  /** The chart's pod that installed it, whose end uninstalls it. */
  podUID: z.string().optional(),
  /** The names and patterns that it was told to answer for. */
  resources: names,
  refuseAfterReimage: names,
});

const outcomeSchema = z.object({
  /**
   * `answered`: it listed its devices. `late`: so it did, but after the kubelet had judged its pods. `idle`: there was
   * nothing to answer for. `aside`: it could not answer, for `reason`. `installed`: it was set up after this boot.
   * `after-kubelet`: it was set up before, and the kubelet did not wait for it.
   */
  outcome: z.enum(["answered", "late", "idle", "aside", "installed", "after-kubelet"]).optional().catch(undefined),
  reason: z.string().optional(),
  /** How many pods the kubelet admitted on its list. */
  kept: z.number().default(0),
  /** The names that it registered with the devices that pods hold, and those that it registered with none. */
  registered: names,
  refusing: names,
  /** The names that it stays connected for, since it cannot tell whether another socket serves them. */
  undecided: names,
  /** The pods whose device the plugin did not bring back. */
  lostDevices: z.array(z.object({ namespace: z.string(), name: z.string(), resource: z.string() })).default([]),
});

const reportSchema = z.object({
  bootID: z.string(),
  ...setupSchema.shape,
  ...outcomeSchema.shape,
  /** When its first turn in this boot was over. */
  leftAt: z.string(),
});

export type StandInSetup = z.output<typeof setupSchema>;
export type BootOutcome = z.output<typeof outcomeSchema>;
export type StandInReport = z.output<typeof reportSchema>;

/** One that cannot be read counts as none. */
export function parseReport(text: string | undefined): StandInReport | undefined {
  try {
    return text === undefined ? undefined : reportSchema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** The last report, of whichever boot. */
export const lastStandInReport = forLast(({ annotations }: Node) => parseReport(own(annotations, STAND_IN)));

/** The report of the boot that the node shows. It only informs: nothing waits for it. */
export function standInReportOf(node: Node): StandInReport | undefined {
  const report = lastStandInReport(node);
  return report?.bootID === bootIdOf(node) ? report : undefined;
}

/** Whether the stand-in will answer for a name at the next boot, with how the last boot went or why it will not. */
export interface Cover {
  readonly isCovered: boolean;
  readonly why: string;
}

function coverBy({ version, enabled, outcome, reason = "", kept }: StandInReport): Cover {
  const not = (why: string) => ({ isCovered: false, why });
  const is = (why: string) => ({ isCovered: true, why });
  if (version === undefined) return not("it is of version 0.3.0, which does not say whether it will run; upgrade it");
  if (!enabled && outcome !== "aside")
    return not("it was run by hand, or its unit has been stopped, disabled or removed");
  switch (outcome) {
    case "answered":
      return is(`at the last boot it kept ${plural(kept, "pod")}`);
    case "late":
      return is(`at the last boot it was too late, and kept ${plural(kept, "pod")}`);
    case "idle":
      return is("at the last boot it had nothing to answer for");
    case "installed":
      return is("it has yet to see a boot");
    case "after-kubelet":
      return not(
        "the kubelet started before it; if the kubelet's service has an unusual name, set --kubelet-unit, or the chart's standIn.kubeletUnit",
      );
    default:
      return not(`it stood aside: ${clip(reason, 300)}`);
  }
}

/** Undefined on a node that has never had the stand-in. */
export function coverOf(node: Node, name: string, pods: readonly Pod[]): Cover | undefined {
  const report = lastStandInReport(node);
  if (!report) return undefined;
  const isItsPod = ({ uid, stage, terminating }: Pod) => uid === report.podUID && stage !== "finished" && !terminating;
  if (report.podUID !== undefined && !pods.some(isItsPod))
    return { isCovered: false, why: "the pod that installed it has gone, and no other has reported" };
  if (report.bootID !== bootIdOf(node)) return { isCovered: false, why: "it has not reported since the last boot" };
  if (!report.resources.some((each) => covers(each, name)))
    return { isCovered: false, why: "it was not told to answer for that resource" };
  return coverBy(report);
}

/** Whether the pod is older than the stand-in's turn. A StatefulSet gives a later pod the same name. */
export const wasThereFor = ({ leftAt }: StandInReport, pod: Pod): boolean => pod.createdAt <= (parseTime(leftAt) ?? 0);

export const hasLostDevice = (report: StandInReport, pod: Pod, resource: string): boolean =>
  wasThereFor(report, pod) &&
  report.lostDevices.some((lost) => lost.resource === resource && podId(lost) === podId(pod));
