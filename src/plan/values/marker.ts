// Tidies up `restock.dev/stand-in`, the resource that the stand-in lists while a node's counts may be its own.
import { STAND_IN } from "../../model/names.ts";
import type { Node } from "../../model/node.ts";
import { isStandingIn } from "../../model/stand-in.ts";
import { startedOrNow } from "../../model/time.ts";
import { bootedAtOf, type Context } from "../claims/context.ts";
import { isBackedOff } from "../input.ts";
import type { ValuesPart } from "../record/schema.ts";
import { type Change, changeOf, isExactly, valueOn } from "./change.ts";

const LEFT_OVER_AFTER_MS = 120_000;
/** A kubelet writes a name that it knows for five minutes after its plugin has gone, or after its own start. */
const FORGOTTEN_AFTER_SECONDS = 600;

interface Tidied {
  readonly changes?: Change[];
  readonly wakes?: number[];
  readonly zeroSince?: ValuesPart["zeroSince"];
}

export function tidyMarker(context: Context, node: Node): Tidied {
  const { now, record, rebooted, isServed } = context;
  const value = valueOn(node, STAND_IN);
  if (!isServed || node.ready !== "True") return {};
  if (isStandingIn(node) && value.capacity) {
    // A reimage in the middle of a turn leaves it allocatable for good. Only the capacity is zeroed, since a later start
    // of the kubelet may have a stand-in that is live. The kubelet then zeroes the rest, or puts the capacity back.
    const due = Math.max(node.createdAt, bootedAtOf(context) ?? 0) + LEFT_OVER_AFTER_MS;
    if (now < due || isBackedOff(context, { kind: "resource", name: STAND_IN })) return { wakes: [due] };
    return { changes: [{ ...changeOf(node, "strip", STAND_IN, 0, { kind: "left-over" }), keepsAllocatable: true }] };
  }
  if (!isExactly(value, 0)) return {};
  const since = rebooted ? now : startedOrNow(record.zeroSince.find(({ name }) => name === STAND_IN)?.since, now);
  const due = since + FORGOTTEN_AFTER_SECONDS * 1000;
  if (now < due) return { wakes: [due], zeroSince: [{ name: STAND_IN, since }] };
  return {
    changes: [changeOf(node, "prune", STAND_IN, undefined, { kind: "unused", seconds: FORGOTTEN_AFTER_SECONDS })],
  };
}
