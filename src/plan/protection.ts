// Whether a node's devices are protected: at a reimage by a live policy, and at a reboot by the stand-in.

import { isExtendedName } from "../model/names.ts";
import { isPaused, namesOn, namesOwnedByNfd } from "../model/node.ts";
import { coverOf } from "../model/stand-in.ts";
import type { Context } from "./claims/context.ts";
import { policiesOf } from "./claims/ownership.ts";
import { supplyOnRecord } from "./record/record.ts";
import { admitsAtZero, isGuarded, isReportedByKubelet } from "./values/evidence.ts";

/** Why a node is not protected. */
export type Gap =
  | { readonly kind: "paused" | "ignores-zero" }
  | { readonly kind: "unlisted" | "no-stand-in"; readonly names: readonly string[] }
  | { readonly kind: "not-covered"; readonly names: readonly string[]; readonly why: string };

export interface Protection {
  /** The plugins' names that the node has, or had before they went to 0. */
  readonly devices: readonly string[];
  readonly gaps: { readonly reimage: Gap | undefined; readonly reboot: Gap | undefined };
}

export type IsProtected = Readonly<Record<keyof Protection["gaps"], boolean>>;

export const isProtectedAt = ({ gaps }: Protection): IsProtected => ({ reimage: !gaps.reimage, reboot: !gaps.reboot });

function devicesOn(context: Context): string[] {
  const { node, record } = context;
  const had = supplyOnRecord(record).map(({ name }) => name);
  const isDevice = (name: string) =>
    isReportedByKubelet(context, name) || (record.plugins.includes(name) && had.includes(name));
  return namesOn(node)
    .filter((name) => isExtendedName(name) && isDevice(name) && !namesOwnedByNfd(node).includes(name))
    .sort();
}

function gapAtReboot({ node, pods: { items = [] } }: Context, devices: readonly string[]): Gap | undefined {
  const names = devices.filter((name) => !coverOf(node, name, items)?.isCovered);
  if (names[0] === undefined) return undefined;
  const why = coverOf(node, names[0], items)?.why;
  return why === undefined ? { kind: "no-stand-in", names } : { kind: "not-covered", names, why };
}

export function protectionOf(context: Context): Protection {
  const devices = devicesOn(context);
  const both = (gap: Gap) => ({ devices, gaps: { reimage: gap, reboot: gap } });
  if (isPaused(context.node)) return both({ kind: "paused" });
  if (devices.length > 0 && admitsAtZero(context)) return both({ kind: "ignores-zero" });
  const names = devices.filter((name) => {
    const matches = context.ownership.plugins.get(name) ?? [];
    return policiesOf(matches).length === 0 || !isGuarded(context, context.node, name, matches);
  });
  return {
    devices,
    gaps: {
      reimage: names.length > 0 ? { kind: "unlisted", names } : undefined,
      reboot: gapAtReboot(context, devices),
    },
  };
}
