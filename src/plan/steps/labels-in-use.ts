import { requiredLabels } from "../../kubelet/placement.ts";
import { own, sortedSet } from "../../model/collections.ts";
import type { Node } from "../../model/node.ts";
import { hasStarted, type Pod } from "../../model/pod.ts";
import { isPlausible } from "../../model/time.ts";
import { adding, recording, type Step } from "../draft.ts";
import { withinBudget } from "../state/record.ts";

const MINUTE_MS = 60_000;

/** For this long after a change, the list only grows. So pods that come and go cost two writes in that time. */
const KEEP_MS = 10 * MINUTE_MS;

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
  const { node, pods, now, record, ownership, staleKinds = [] } = context;
  const stored = draft.labelsInUse;
  const listing = (entries: readonly string[], at?: number) =>
    recording({ ...draft, labelsInUse: entries }, { labelsListedAt: entries.length > 0 ? at : undefined });
  if (!ownership.isServed) return ownership.frozen.length > 0 ? draft : listing([]);
  if (pods === "off") return listing([]);
  if (pods === "pending" || staleKinds.length > 0) return draft;

  const needed = neededBy(pods, node);
  const { labelsListedAt = -Infinity } = record;
  const isRecent = isPlausible(labelsListedAt, now) && now < labelsListedAt + KEEP_MS;
  const kept = isRecent ? stored.filter((entry) => isOn(node, entry)) : [];
  // What is listed goes first, or pods that need more than fits would push each other's labels out.
  const entries = withinBudget([...new Set([...kept, ...needed])], ({ length }) => length).sort();
  // To the minute, so that the nodes of a pool can still share one state.
  const at = entries.join() === stored.join() ? record.labelsListedAt : now - (now % MINUTE_MS);
  const hasUnused = entries.some((entry) => !needed.includes(entry));
  return adding(listing(entries, at), { wakes: hasUnused && at !== undefined ? [at + KEEP_MS] : [] });
};
