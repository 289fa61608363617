import { forgivesAbsence } from "../../kubelet/fit.ts";
import { unmetPlacement } from "../../kubelet/placement.ts";
import { namesOwnedByNfd } from "../../model/node.ts";
import { inUse } from "../../model/pod.ts";
import { formatAmount, MAX_COUNT } from "../../model/quantity.ts";
import type { Context } from "../claims/context.ts";
import type { Match } from "../claims/ownership.ts";
import type { PolicyProblem, Reason } from "../effects.ts";
import { isBackedOff } from "../input.ts";
import type { Advertised } from "../record/schema.ts";
import { type Change, type ChangeCause, changeOf, isExactly, valueOn } from "./change.ts";

export const recordedValue = ({ record }: Context, name: string): Advertised | undefined =>
  record.claims.flatMap(({ advertised }) => advertised).find((each) => each.name === name);

/**
 * Whether the kubelet had written the name when restock adopted it, or has since written another value. That it owns
 * restock's own value shows nothing, since the guard writes that in its name.
 */
function isKubeletsToo({ node }: Context, name: string, recorded: Advertised | undefined): boolean {
  if (recorded?.kubeletWrote) return true;
  const capacity = node.capacity.get(name);
  if (!capacity || !node.kubeletWrote?.includes(name)) return false;
  return !recorded || (recorded.count !== undefined && recorded.count !== capacity && !recorded.lowering);
}

/** Whether a name that restock no longer advertises has passed, with its value, to another writer. */
function isHandedOver(context: Context, name: string): boolean {
  const { node, ownership } = context;
  if (ownership.waitedFor.has(name) || namesOwnedByNfd(node).includes(name)) return true;
  const isKubelets = node.kubeletWrote?.includes(name) && isKubeletsToo(context, name, recordedValue(context, name));
  return ownership.plugins.has(name) && isKubelets === true;
}

function withdrawals(context: Context): Change[] {
  const { node, record, ownership, claims } = context;
  const isFrozen = (name: string) =>
    claims.frozen.some(({ advertised }) => advertised.some((each) => each.name === name));
  return record.advertised
    .filter((name) => !ownership.advertised.has(name) && !isFrozen(name) && !isHandedOver(context, name))
    .map((name) => {
      const holder = ownership.holderOf(name);
      const cause: ChangeCause = holder ? { kind: "other-writer", holder } : { kind: "undeclared" };
      return changeOf(node, "withdraw", name, undefined, cause);
    });
}

/**
 * Why an advertised name is to be absent for now, if it is.
 *
 * `queue`: a value that followed the pods down would let the scheduler refill each slot first. While the name is absent
 * it fills none, and a starting kubelet forgives the pods that hold it.
 * `pods-unseen`: pods may hold more than is declared, and a value below that would kill them where absence does not.
 */
export function whyWithheld(context: Context, name: string): "queue" | "pods-unseen" | undefined {
  const { node, pods, queued, record, ownership } = context;
  const count = ownership.advertised.get(name)?.entry.count;
  if (!count || pods.freshness === "off") return undefined;
  const isAbsent = isExactly(valueOn(node, name), undefined);
  if (!pods.items) {
    // A node that never had the value does not wait for a list that is failing.
    const mayBeHeld = pods.freshness === "listing" || record.advertised.includes(name);
    return mayBeHeld && isAbsent ? "pods-unseen" : undefined;
  }
  if (inUse(pods.items, name) <= count) return undefined;
  const isForgiven = pods.items.every((pod) => pod.stage === "finished" || forgivesAbsence(pod, name, node));
  // Until the queue is known, as after a restart, a name that is absent stays so.
  const hasQueue = queued?.some((pod) => pod.requests.has(name) && !unmetPlacement(pod, node)) ?? isAbsent;
  return isForgiven && hasQueue ? "queue" : undefined;
}

function causeOf({ claim, entry }: Match, recorded: Advertised | undefined): ChangeCause {
  if (claim.phase === "releasing") return { kind: "release-pending" };
  const isEdited =
    entry.isFixed && recorded?.count !== undefined && (recorded.count !== entry.count || recorded.lowering);
  return { kind: isEdited ? "edited" : "declared", policy: claim.policy };
}

/** What becomes of one name. */
interface Target {
  /** Undefined leaves the value as it is. */
  readonly write?: { readonly to: number | undefined; readonly cause: ChangeCause };
  /** When the value will come down to what is declared, if not now. */
  readonly shrinks?: string;
  /** The name is absent until then, which its readiness reports. */
  readonly isWithheld?: boolean;
}

function targetOf(context: Context, match: Match, recorded: Advertised | undefined): Target {
  const { node, pods } = context;
  const { name, count } = match.entry;
  const used = Math.min(inUse(pods.items ?? [], name), MAX_COUNT);
  // The label may have gone for a moment, and a 0 would cost the pods at the next kubelet start.
  if (count === undefined && recorded?.count && node.allocatable.get(name) === 0)
    return { write: { to: Math.max(recorded.count, used), cause: { kind: "last-known" } } };
  if (count === undefined) return {};
  // Delete, never zero: the kubelet forgives an absent key but kills running pods over a 0.
  if (count === 0) return { write: { to: undefined, cause: { kind: "declared-zero", policy: match.claim.policy } } };
  const withheld = whyWithheld(context, name);
  if (withheld === "pods-unseen") return {};
  const isBlind = pods.freshness !== "current" && pods.freshness !== "off";
  if (isBlind && (node.allocatable.get(name) ?? 0) > (withheld ? count : Math.max(count, used)))
    return {
      shrinks: `once restock has an up-to-date list of ${pods.freshness === "stale" ? pods.kinds.join(" and ") : "pods"}`,
    };
  if (used <= count) return { write: { to: count, cause: causeOf(match, recorded) } };
  if (withheld) return { write: { to: undefined, cause: { kind: "queue" } }, isWithheld: true };
  // Below what started pods hold, the next kubelet start would kill the newest of them.
  return {
    write: { to: used, cause: { kind: "in-use" } },
    shrinks: `as pods finish; they hold ${formatAmount(name, used)}`,
  };
}

/** Writes the declared values, and deletes those that are no longer declared. `owned` is what to record, by name. */
export function advertise(context: Context) {
  const { node, ownership } = context;
  const changes = withdrawals(context);
  const problems: PolicyProblem[] = [];
  const owned = new Map<string, Advertised>();

  for (const [name, match] of ownership.advertised) {
    const recorded = recordedValue(context, name);
    const { write, shrinks, isWithheld } = targetOf(context, match, recorded);
    const differs = write !== undefined && !isExactly(valueOn(node, name), write.to);
    const waits = differs && isBackedOff(context, { kind: "resource", name });
    if (differs && !waits)
      changes.push(changeOf(node, write.to === undefined ? "withdraw" : "restore", name, write.to, write.cause));
    if (match.claim.phase !== "active") continue;

    const { count = 0 } = match.entry;
    const kubeletWrote = isKubeletsToo(context, name, recorded) || undefined;
    const lowering = shrinks !== undefined || isWithheld || waits || undefined;
    if (count > 0 && (write || shrinks)) owned.set(name, { name, count, lowering, kubeletWrote });
    else if ((match.entry.count === undefined || !write || waits) && recorded)
      owned.set(name, { ...recorded, kubeletWrote });

    const report = (reason: Reason, message: string) =>
      problems.push({ policy: match.claim.policy, problem: { resource: name, reason, message } });
    if (shrinks) report("Shrinking", `${name} goes down to ${formatAmount(name, count)} ${shrinks}`);
    if (kubeletWrote && (owned.has(name) || !write))
      report(
        "WrongWriter",
        `${name} comes from a device plugin, and advertising it would hide failed devices; list it under devicePlugins`,
      );
  }
  return { changes, problems, owned };
}
