// When a container could have started without its device. After a reimage, or on a new Node, the kubelet does not know
// that a name is a plugin's until that plugin registers, and starts whatever the Node's value lets it admit.

import { own } from "../../model/collections.ts";
import { isYoung } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { mayHaveStandInCapacity } from "../../model/stand-in.ts";
import { parseTime, startedOrNow } from "../../model/time.ts";
import { isNewBoot, isReboot } from "../claims/boot.ts";
import type { Context } from "../claims/context.ts";
import { bootsSeenFor, isExact, type Match } from "../claims/ownership.ts";
import { STRIPPED } from "../record/record.ts";
import type { DevicesPart, Exposure } from "../record/schema.ts";
import { isExactly, valueOn } from "../values/change.ts";
import { isGuarded } from "../values/evidence.ts";
import type { Values } from "../values/values.ts";

/** A Node goes on showing the old boot until a slow API server has stored the kubelet's report, and pods start meanwhile. */
const REPORT_LAG_MS = 30_000;

/** restock's conditions were written, with a precondition, on a Node that still showed the old boot. */
function lastSignOfOldBoot({ node, record }: Context, name: string): number {
  // The boot may have come at any time since the node was let go, whatever was written to it for other policies.
  if (record.releasedPlugins.includes(name)) return node.createdAt;
  const written = isNewBoot(record.boot, node.boot) ? node.conditions : [];
  const times = written.map(({ lastTransitionTime }) => parseTime(lastTransitionTime) ?? 0);
  return Math.max(node.createdAt, Math.max(...times) - REPORT_LAG_MS);
}

/** Whether the node's value comes from the plugin. */
const hasReported = ({ node }: Context, name: string): boolean =>
  !!node.capacity.get(name) && !mayHaveStandInCapacity(node, name);

/** The guard's strip ends an exposure long before a controller that was down gets to see it. */
function exposureAtBoot(context: Context, name: string): Exposure {
  const { node, record, now } = context;
  const [from, value] = [lastSignOfOldBoot(context, name), valueOn(node, name)];
  const [bootID, time] = own(node.annotations, STRIPPED)?.split("/") ?? [];
  const strippedAt = node.boot.startsWith(`${bootID}/`) && record.plugins.includes(name) ? parseTime(time) : undefined;
  // The time is the node's, which can be far off just after a boot.
  if (strippedAt === undefined || strippedAt < from || strippedAt > now)
    return { name, from, seenAt: now, wasZero: isExactly(value, 0) || undefined };
  return { name, from, seenAt: strippedAt, wasZero: true, pluginAt: hasReported(context, name) ? now : undefined };
}

function exposureOf(context: Context, name: string, matches: readonly Match[]): Exposure | undefined {
  const { node, record, now } = context;
  const value = valueOn(node, name);
  if (!isGuarded(context, node, name, matches)) return undefined;
  if (bootsSeenFor(name, matches).some((boot) => isReboot(boot, node.boot))) return exposureAtBoot(context, name);

  const pluginAt = hasReported(context, name) ? now : undefined;
  const stored = record.exposed.find((each) => each.name === name);
  const absence = record.absent.find((each) => each.name === name);
  if (absence && !isExactly(value, undefined)) return { name, from: absence.from, seenAt: now, pluginAt };
  if (stored) return { ...stored, seenAt: startedOrNow(stored.seenAt, now), pluginAt: stored.pluginAt ?? pluginAt };
  if (record.plugins.includes(name)) return undefined;
  // restock meets the name for the first time. The Node began without it, which pods that were already bound got past.
  const isStillAbsent = isExactly(value, undefined) && isYoung(node, now);
  return { name, from: node.createdAt, seenAt: isStillAbsent ? now : node.createdAt - 1, pluginAt };
}

/** With what this very plan finds, before that is recorded. Only the names that are `listed` are watched. */
export const exposuresOf = (context: Context, listed?: Values["listed"]): Exposure[] =>
  [...context.ownership.plugins]
    .filter(([name]) => listed?.plugins.includes(name) ?? true)
    .flatMap(([name, matches]) => exposureOf(context, name, matches) ?? []);

/**
 * The plugins' names that started pods request while the node lacks them. That harms nothing if only a scheduler knows
 * the name. But once a plugin reports it, those pods turn out to have started without their device.
 */
export function absentUnderPods({ pods, now, record, ownership }: Context, { node }: Values): DevicesPart["absent"] {
  const isAbsent = (name: string) => isExactly(valueOn(node, name), undefined);
  if (!pods.items) return record.absent.filter(({ name }) => isAbsent(name));
  const wasReported = (name: string) =>
    record.plugins.includes(name) && record.exposed.every((each) => each.name !== name || each.pluginAt !== undefined);
  const needsPlugin = (name: string) =>
    inUse(pods.items?.filter((pod) => !pod.draResources.includes(name)) ?? [], name) > 0;
  return [...ownership.plugins]
    .filter(([name, matches]) => isExact(matches) && isAbsent(name) && needsPlugin(name))
    .map(
      ([name]) =>
        record.absent.find((each) => each.name === name) ?? {
          name,
          from: wasReported(name) ? now - REPORT_LAG_MS : node.createdAt,
        },
    );
}
