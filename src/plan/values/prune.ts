import { rulesOf } from "../../kubelet/versions.ts";
import { byName } from "../../model/collections.ts";
import { isRequested } from "../../model/pod.ts";
import { isExact, type PluginMatch } from "../claims/ownership.ts";
import { type Context, isBackedOff } from "../context.ts";
import { draDevicesFor } from "../dra-devices.ts";
import { adding, recording, recordingPerPolicy, type Step } from "../draft.ts";
import { withinBudget } from "../record/schema.ts";
import { type Change, changeOf, isExactly, valueOn, withChanges } from "./change.ts";
import { isStrippable } from "./evidence.ts";

/** Before 1.35, the scheduler and the kubelet turn to DRA only where the name is absent. */
function hidesDra(context: Context, name: string, matches: readonly PluginMatch[]): boolean {
  const { node, pods, devices, staleKinds = [] } = context;
  if (!devices.served.has(name) || rulesOf(node.kubeletVersion).skipsDraResources || !isExact(matches)) return false;
  if (typeof pods === "string" || staleKinds.length > 0 || isBackedOff(context, { kind: "resource", name }))
    return false;
  const count = draDevicesFor(context, name, matches[0]?.entry.draDriver);
  const needsPlugin = isRequested(
    pods.filter((pod) => !pod.draResources.includes(name)),
    name,
  );
  return typeof count === "number" && count > 0 && !needsPlugin;
}

/** Deletes plugins' names that have been 0/0 for as long as their entries allow. */
export const prune: Step = (context, draft) => {
  const { pods, now, ownership, record, rebooted } = context;
  const { node } = draft;
  if (!ownership.isServed) return draft;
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
    if (!isZero(name)) continue;
    if (hidesDra(context, name, matches)) {
      changes.push(changeOf(node, "prune", name, undefined, { kind: "hides-dra" }));
      forgotten.add(name);
      continue;
    }
    if (seconds === Infinity) continue;
    const since = (rebooted ? undefined : record.zeroSince.find((clock) => clock.name === name)?.since) ?? now;
    const due = since + seconds * 1000;
    // An absent name is forgiven, so a pod that requests it would start without its device.
    if (now >= due && pods !== "pending" && !context.staleKinds?.length && !isRequested(pods, name)) {
      changes.push(changeOf(node, "prune", name, undefined, { kind: "unused", seconds }, matches[0]?.entry.name));
      if (!isStrippable(context, withChanges(node, changes.slice(-1)), name, matches)) forgotten.add(name);
    } else {
      zeroSince.push({ name, since });
      wakes.push(due);
    }
  }
  // The names beyond the budget get their clocks as the first are pruned.
  const clocks = withinBudget(zeroSince.sort(byName), ({ name }) => name.length);
  return recordingPerPolicy(
    context,
    recording(adding(draft, { changes, wakes }), { zeroSince: clocks }),
    ({ plugins }) => ({
      plugins: plugins.filter((name) => !forgotten.has(name)),
    }),
  );
};
