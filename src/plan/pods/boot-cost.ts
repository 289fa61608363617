// What a boot cost a node that has devices. It is told once: when the node is back, or has had its time.

import { DEFAULT_TIMEOUT_SECONDS } from "../../api/schema.ts";
import { refusedFor } from "../../kubelet/refusal.ts";
import { covers } from "../../model/names.ts";
import { conditionOf, isDown, isUp, RESOURCES_READY } from "../../model/node.ts";
import { hasStarted, type Pod } from "../../model/pod.ts";
import { isStandingIn } from "../../model/stand-in.ts";
import { someOf } from "../../model/text.ts";
import { parseTime, startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import { isInherited } from "../claims/ownership.ts";
import { acceptedCountOf } from "../claims/release.ts";
import type { Effects, PlannedEvent } from "../effects.ts";
import type { Readiness } from "../readiness/readiness.ts";
import { supplyOnRecord } from "../record/record.ts";
import type { Boot } from "../record/schema.ts";
import type { Values } from "../values/values.ts";
import { type PodsWithoutDevice, SETTLE_MS } from "./missing-devices.ts";

export const BOOT_PATIENCE_MS = DEFAULT_TIMEOUT_SECONDS * 1000;

export interface BootCost {
  /** From when restock saw the boot. Undefined if the node came back short. */
  readonly devicesTookMs: number | undefined;
  /** Of the pods that ask for a plugin's devices. Undefined where pods are not watched. */
  readonly pods: Readonly<Record<"kept" | "refused" | "without-device", number>> | undefined;
}

const asksForDevice = ({ listed }: Values, pod: Pod): boolean => listed.plugins.some((name) => pod.requests.has(name));

function newBoot(context: Context, values: Values): Boot | undefined {
  const { node, record, rebooted, pods, refused = [], now } = context;
  if (rebooted) {
    const hadDevices = supplyOnRecord(record).some(
      ({ name, count }) => count > 0 && values.listed.plugins.some((plugin) => covers(name, plugin)),
    );
    // restock may see a boot late, so pods count as refused from when it last saw the old one change.
    const changedAt = parseTime(conditionOf(node, RESOURCES_READY)?.lastTransitionTime) ?? 0;
    const refusedFrom = Math.max(changedAt, record.lastBoot?.seenAt ?? 0, record.bootToldAt ?? 0);
    return hadDevices ? { seenAt: now, refusedFrom } : undefined;
  }
  // A recreated Node shows its boot only by inherited pods whose resource it lacks.
  const isNew = (name: string) => !record.plugins.includes(name) && !values.node.capacity.get(name);
  const isHeir = (pod: Pod) =>
    isInherited(pod, context) && values.listed.plugins.some((name) => pod.requests.has(name) && isNew(name));
  const isRecreated = record.bootToldAt === undefined && [...(pods.items ?? []), ...refused].some(isHeir);
  return isRecreated && !record.lastBoot ? { seenAt: now, refusedFrom: node.createdAt } : undefined;
}

function podsOf(context: Context, values: Values, boot: Boot, { withoutDevice }: PodsWithoutDevice): BootCost["pods"] {
  const { pods, refused = [] } = context;
  if (!pods.items) return undefined;
  const wasThere = (pod: Pod) => pod.createdAt <= boot.seenAt && asksForDevice(values, pod);
  const lacking = withoutDevice.map(({ pod }) => pod).filter(wasThere);
  const wasRefused = (pod: Pod) =>
    values.listed.plugins.includes(refusedFor(pod) ?? "") && (pod.failedAt ?? Infinity) >= boot.refusedFrom;
  return {
    kept: pods.items.filter((pod) => wasThere(pod) && hasStarted(pod) && !pod.terminating && !lacking.includes(pod))
      .length,
    refused: [...pods.items, ...refused].filter((pod) => wasThere(pod) && wasRefused(pod)).length,
    "without-device": lacking.length,
  };
}

function eventOf({ devicesTookMs, pods }: BootCost, lacks: readonly string[]): PlannedEvent {
  const devices =
    devicesTookMs === undefined
      ? `The node came back short: ${someOf(lacks, 3, "; ")}`
      : `The node's devices were back ${Math.round(devicesTookMs / 1000)} s after restock saw its boot`;
  const cost =
    pods &&
    `. Pods with devices: ${pods.kept} kept, ${pods.refused} refused, ${pods["without-device"]} possibly started without one`;
  const isFree = devicesTookMs !== undefined && !pods?.refused && !pods?.["without-device"];
  return { type: isFree ? "Normal" : "Warning", reason: "BootFinished", note: `${devices}${cost ?? ""}` };
}

export interface BootReport extends Effects {
  /** To record. */
  readonly part: { readonly lastBoot?: Boot | undefined; readonly bootToldAt?: number };
  readonly bootCost?: BootCost;
}

export function reportBoot(
  context: Context,
  values: Values,
  readiness: readonly Readiness[],
  devices: PodsWithoutDevice,
): BootReport {
  const { record, pods, now, isServed } = context;
  const { node, listed } = values;
  const found = isServed ? (newBoot(context, values) ?? record.lastBoot) : undefined;
  if (!found) return { part: {} };
  const checks = readiness.flatMap(({ checks }) => checks).filter(({ list }) => list === "devicePlugins");
  const lacks = [
    ...new Set(checks.flatMap(({ unmet }) => unmet?.message ?? [])),
    ...record.counts.flatMap(({ name, count }) =>
      (acceptedCountOf(node, name) ?? count) < count ? `${name} was accepted at less than ${count}` : [],
    ),
  ];
  const hasAny = listed.plugins.some((name) => node.allocatable.get(name)) || checks.some((each) => each.restsOnSlices);
  const isBack = isUp(node) && !isStandingIn(node) && lacks.length === 0 && hasAny;
  const boot = {
    ...found,
    seenAt: startedOrNow(found.seenAt, now),
    backAt: found.backAt ?? (isBack ? now : undefined),
  };

  const isAccepted = listed.plugins.some((name) => acceptedCountOf(node, name) !== undefined);
  // By then a pod that was refused shows as Failed.
  const dueAt = isAccepted ? now : boot.seenAt + (boot.backAt === undefined ? BOOT_PATIENCE_MS : SETTLE_MS);
  const seesPods = pods.freshness === "current" || pods.freshness === "off";
  if (now < dueAt || isDown(node) || !seesPods) return { part: { lastBoot: boot }, wakes: [dueAt] };
  const bootCost = {
    devicesTookMs: boot.backAt === undefined ? undefined : Math.max(0, boot.backAt - boot.seenAt),
    pods: podsOf(context, values, boot, devices),
  };
  const event = eventOf(bootCost, lacks.length > 0 ? lacks : ["no plugin has reported a device"]);
  return { part: { lastBoot: undefined, bootToldAt: now }, events: [event], bootCost };
}
