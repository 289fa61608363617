import { requiredLabels } from "../../kubelet/placement.ts";
import { own, sortedSet } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { hasStarted, type Pod } from "../../model/pod.ts";
import { isPlausible } from "../../model/time.ts";
import { adding, recording, type Step } from "../draft.ts";
import { withinBudget } from "../record/schema.ts";
import type { UnusedLabels } from "./labels-annotation.ts";

const MINUTE_MS = 60_000;

/** A label stays listed for this long after its last use, so that pods which come and go cost no writes. */
const KEEP_MS = 10 * MINUTE_MS;

const ALL_IN_USE: UnusedLabels = new Map();

/** Flipping a label is how people take a DaemonSet's pod off a node, so those do not count. */
const neededBy = (pods: readonly Pod[], node: Node): string[] =>
  sortedSet(
    pods
      .filter((pod) => hasStarted(pod) && !pod.terminating && pod.ownerKind !== "DaemonSet")
      .flatMap((pod) => requiredLabels(pod, node))
      .map(({ key, operator }) => (operator === "Exists" ? key : `${key}=${own(node.labels, key)}`)),
  );

function isOn({ labels }: Node, entry: string): boolean {
  const [key = ""] = entry.split("=");
  const value = own(labels, key);
  return value !== undefined && (entry === key || entry === `${key}=${value}`);
}

/** Lists the node's labels that its running pods require, for the label guard. */
export const labelsInUse: Step = (context, draft) => {
  const { node, pods, now, record, ownership, unusedLabels, staleKinds = [] } = context;
  const stored = draft.labelsInUse;
  const listing = (entries: readonly string[], at?: number) =>
    recording({ ...draft, labelsInUse: entries }, { labelsListedAt: entries.length > 0 ? at : undefined });
  if (!ownership.isServed) return ownership.frozen.length > 0 ? draft : listing([]);
  if (pods === "off") return listing([]);
  if (pods === "pending" || staleKinds.length > 0) return draft;

  const needed = neededBy(pods, node);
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
  return adding(
    { ...listing(entries, at), unusedLabels: unused.length > 0 ? new Map(unused) : ALL_IN_USE },
    { wakes: unused.map(([, since]) => since + KEEP_MS) },
  );
};
