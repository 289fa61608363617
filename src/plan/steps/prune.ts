import { isRequested } from "../../model/pod.ts";
import { type Change, changeOf, isExactly, valueOn } from "../change.ts";
import { adding, recording, recordingPerPolicy, type Step } from "../draft.ts";
import { isExact } from "../state/ownership.ts";

/** Deletes plugins' names that have been 0/0 for as long as their entries allow. */
export const prune: Step = (context, draft) => {
  const { pods, now, ownership, record, rebooted } = context;
  const { node } = draft;
  if (ownership.live.length === 0) return draft;
  const isZero = (name: string) => isExactly(valueOn(node, name), 0);
  // The clocks that a frozen policy started are not this plan's to drop.
  const zeroSince =
    ownership.frozen.length > 0
      ? record.zeroSince.filter(({ name }) => !ownership.plugins.has(name) && isZero(name))
      : [];
  if (pods === "off" || node.ready !== "True") return recording(draft, { zeroSince });

  const changes: Change[] = [];
  const wakes: number[] = [];
  const forgotten = new Set<string>();
  for (const [name, matches] of ownership.plugins) {
    // Every entry that covers the name must allow it, and the most patient one decides.
    const seconds = Math.max(...matches.map(({ entry }) => entry.pruneAfterSeconds ?? Infinity));
    if (seconds === Infinity || !isZero(name)) continue;
    const since = (rebooted ? undefined : record.zeroSince.find((clock) => clock.name === name)?.since) ?? now;
    const due = since + seconds * 1000;
    // An absent name is forgiven, so a pod that requests it would start without its device.
    if (now >= due && pods !== "pending" && !context.staleKinds?.length && !isRequested(pods, name)) {
      changes.push(changeOf(node, "prune", name, undefined, { kind: "unused", seconds }, matches[0]?.entry.name));
      if (!isExact(matches)) forgotten.add(name);
    } else {
      zeroSince.push({ name, since });
      wakes.push(due);
    }
  }
  return recordingPerPolicy(context, recording(adding(draft, { changes, wakes }), { zeroSince }), ({ plugins }) => ({
    plugins: plugins.filter((name) => !forgotten.has(name)),
  }));
};
