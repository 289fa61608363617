import { rulesOf } from "../../kubelet/versions.ts";
import { byName } from "../../model/collections.ts";
import { STAND_IN } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { isRequested } from "../../model/pod.ts";
import { startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import { isExact, type Match } from "../claims/ownership.ts";
import { hasDraDevices } from "../dra-devices.ts";
import { isBackedOff } from "../input.ts";
import { withinBudget } from "../record/codecs.ts";
import { type Change, changeOf, isExactly, valueOn, withChanges } from "./change.ts";
import { isStrippable } from "./evidence.ts";

/** Before 1.35, the scheduler and the kubelet turn to DRA only where the name is absent. */
function hidesDra(context: Context, name: string, matches: readonly Match[]): boolean {
  const { node, pods, devices } = context;
  if (!devices.draNames.has(name) || rulesOf(node.kubeletVersion).skipsDraResources || !isExact(matches)) return false;
  if (pods.freshness !== "current" || isBackedOff(context, { kind: "resource", name })) return false;
  const needsPlugin = isRequested(
    pods.items.filter((pod) => !pod.draResources.includes(name)),
    name,
  );
  return hasDraDevices(context, name, matches[0]?.entry.draDriver) && !needsPlugin;
}

/** Deletes plugins' names that have been 0/0 for as long as their entries allow. The guard is not to know `forgotten`. */
export function prune(context: Context, node: Node) {
  const { pods, now, ownership, claims, record, rebooted, isServed } = context;
  const changes: Change[] = [];
  const wakes: number[] = [];
  const forgotten: string[] = [];
  if (!isServed) return { changes, wakes, forgotten, zeroSince: record.zeroSince };
  const isZero = (name: string) => isExactly(valueOn(node, name), 0);
  // The clocks that a frozen policy started are not this plan's to drop.
  const zeroSince = record.zeroSince.filter(
    ({ name }) => claims.frozen.length > 0 && name !== STAND_IN && !ownership.plugins.has(name) && isZero(name),
  );
  if (pods.freshness === "off" || node.ready !== "True") return { changes, wakes, forgotten, zeroSince };

  for (const [name, matches] of ownership.plugins) {
    if (!isZero(name)) continue;
    if (hidesDra(context, name, matches)) {
      changes.push(changeOf(node, "prune", name, undefined, { kind: "hides-dra" }));
      forgotten.push(name);
      continue;
    }
    // Every entry that covers the name must allow it, and the most patient one decides.
    const seconds = Math.max(...matches.map(({ entry }) => entry.pruneAfterSeconds ?? Infinity));
    if (seconds === Infinity) continue;
    const since = rebooted ? now : startedOrNow(record.zeroSince.find((clock) => clock.name === name)?.since, now);
    const due = since + seconds * 1000;
    // An absent name is forgiven, so a pod that requests it would start without its device.
    if (now >= due && pods.freshness === "current" && !isRequested(pods.items, name)) {
      changes.push(changeOf(node, "prune", name, undefined, { kind: "unused", seconds }, matches[0]?.entry.name));
      if (!isStrippable(context, withChanges(node, changes.slice(-1)), name, matches)) forgotten.push(name);
    } else {
      zeroSince.push({ name, since });
      wakes.push(due);
    }
  }
  // The names beyond the budget get their clocks as the first are pruned.
  return { changes, wakes, forgotten, zeroSince: withinBudget(zeroSince.sort(byName), ({ name }) => name.length) };
}
