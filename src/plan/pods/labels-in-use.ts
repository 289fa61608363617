import { requiredLabels } from "../../kubelet/placement.ts";
import { own, sortedSet } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { hasStarted, isDaemon, type Pod } from "../../model/pod.ts";
import { isPlausible } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import type { Effects } from "../effects.ts";
import type { UnusedLabels } from "../input.ts";
import { withinBudget } from "../record/codecs.ts";

/** The list that the label guard reads: `KEY=VALUE` for a label that must stay as it is, and `KEY` for one that must stay. */
export const LABELS_IN_USE = "restock.dev/labels-in-use";

const MINUTE_MS = 60_000;

/** A label stays listed for this long after its last use, so that pods which come and go cost no writes. */
const KEEP_MS = 10 * MINUTE_MS;

const ALL_IN_USE: UnusedLabels = new Map();

/** Flipping a label is how people take a DaemonSet's pod off a node, so those do not count. */
export const labelsNeededBy = (pod: Pod, node: Node): string[] =>
  (hasStarted(pod) && !pod.terminating && !isDaemon(pod) ? requiredLabels(pod, node) : []).map(({ key, operator }) =>
    operator === "Exists" ? key : `${key}=${own(node.labels, key)}`,
  );

/** Starts the clocks of the unused labels that these pods need afresh, for a node that may not be planned for them. */
export function labelsUsedBy(pods: readonly Pod[], node: Node, unused: UnusedLabels, now: number): UnusedLabels {
  if (unused.size === 0) return unused;
  const used = pods.flatMap((pod) => labelsNeededBy(pod, node));
  return new Map([...unused].map(([entry, since]) => [entry, used.includes(entry) ? now : since]));
}

function isOn({ labels }: Node, entry: string): boolean {
  const [key = ""] = entry.split("=");
  const value = own(labels, key);
  return value !== undefined && (entry === key || entry === `${key}=${value}`);
}

export interface LabelsInUse extends Effects {
  readonly entries: readonly string[];
  /** To record. */
  readonly listedAt: number | undefined;
  /** For the node's next plan. Undefined until its pods have been seen. */
  readonly unusedLabels: UnusedLabels | undefined;
}

/** Lists the node's labels that its running pods require, for the label guard. */
export function labelsInUse(context: Context): LabelsInUse {
  const { node, pods, now, record, claims, isServed, unusedLabels } = context;
  const stored = own(node.annotations, LABELS_IN_USE)?.split(",") ?? [];
  if (isServed ? pods.freshness === "off" : claims.frozen.length === 0)
    return { entries: [], listedAt: undefined, unusedLabels };
  if (!isServed || pods.freshness !== "current")
    return { entries: stored, listedAt: record.labelsListedAt, unusedLabels };

  const needed = sortedSet(pods.items.flatMap((pod) => labelsNeededBy(pod, node)));
  // A controller that has just started cannot know when a pod went, and goes by the list's last change.
  const unusedSince = (entry: string, listedAt = -Infinity) =>
    unusedLabels ? (unusedLabels.get(entry) ?? now) : listedAt;
  const isRecent = (since: number) => isPlausible(since, now) && now < since + KEEP_MS;
  const kept = stored.filter(
    (entry) => isOn(node, entry) && (needed.includes(entry) || isRecent(unusedSince(entry, record.labelsListedAt))),
  );
  // What is listed goes first, or pods that need more than fits would push each other's labels out.
  const entries = withinBudget([...new Set([...kept, ...needed])], ({ length }) => length).sort();
  // To the minute, so that the nodes of a pool can still share one state.
  const at = entries.join() === stored.join() ? record.labelsListedAt : now - (now % MINUTE_MS);
  const unused = entries
    .filter((entry) => !needed.includes(entry))
    .map((entry) => [entry, unusedSince(entry, at)] as const);
  return {
    entries,
    listedAt: entries.length > 0 ? at : undefined,
    unusedLabels: unused.length > 0 ? new Map(unused) : ALL_IN_USE,
    wakes: unused.map(([, since]) => since + KEEP_MS),
  };
}
