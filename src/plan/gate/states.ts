// How one claim's gate moves from state to state. record/schema.ts says what each state means.

import type { GateSpec } from "../../api/schema.ts";
import { isDown } from "../../model/node.ts";
import { isPlausible, startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import { type Gate, isClosed } from "../record/schema.ts";
import { isTaintedWhileRunning } from "./budget.ts";
import { carries } from "./taint.ts";

/** What a gate goes by. */
export interface Situation {
  readonly stored: Gate | undefined;
  readonly rebooted: boolean;
  /** The node lacks something that the gate waits for. */
  readonly lacks: boolean;
  /** Slices or pods are not listed, so it may lack more. */
  readonly pending: boolean;
}

export const startedAt = (gate: Gate | undefined): number | undefined =>
  gate && "since" in gate ? gate.since : undefined;

const lackingSinceOf = (gate: Gate | undefined) => (gate && "lackingSince" in gate ? gate.lackingSince : undefined);

export const hasTimedOut = (gate: Gate | undefined): boolean => gate?.state === "held" || gate?.state === "expired";

export function timesOutAt(
  gate: Gate | undefined,
  { timeoutSeconds }: Pick<Gate, "timeoutSeconds">,
): number | undefined {
  const since = startedAt(gate);
  return since === undefined || timeoutSeconds === undefined ? undefined : since + timeoutSeconds * 1000;
}

export function closesAt(gate: Gate | undefined, { whileRunning }: GateSpec): number | undefined {
  const since = lackingSinceOf(gate);
  return whileRunning && since !== undefined ? since + whileRunning.afterSeconds * 1000 : undefined;
}

/** They are stored, so that a closed gate times out as it would have once its policy has gone. */
const settingsOf = ({ taintKey, timeoutSeconds, onTimeout }: GateSpec) => ({
  key: taintKey,
  timeoutSeconds,
  onTimeout,
});

export function onStartingNode({ node, now }: Context, spec: GateSpec, situation: Situation): Gate {
  const { stored, rebooted, lacks, pending } = situation;
  const settings = settingsOf(spec);
  // What a node that is down shows is stale, and its time does not run.
  if (isDown(node)) return { ...settings, state: "starting" };
  if (!lacks && !pending) return { ...settings, state: "open" };
  const started = rebooted ? undefined : startedAt(stored);
  const isClockRunning = started !== undefined && isPlausible(started, now);
  const isStillOpen = !rebooted && !isClosed(stored) && stored?.state !== "due" && stored?.state !== "expired";
  if (stored && pending && (isClockRunning || isStillOpen)) return { ...stored, ...settings };
  const since = isClockRunning ? started : now;
  if (now < since + spec.timeoutSeconds * 1000) return { ...settings, state: "starting", since };
  if (spec.onTimeout === "Hold") return { ...settings, state: "held", since };
  // A node whose gate has timed out and opened is a running one that lacks something.
  const lackingSince = spec.whileRunning && startedOrNow(lackingSinceOf(stored), now);
  return { ...settings, state: "expired", since, lackingSince };
}

/** `hasRoom` is whether `maxNodes` lets the node be closed. */
export function onRunningNode(
  context: Context,
  spec: GateSpec,
  situation: Situation,
  hasRoom: boolean,
): Gate | undefined {
  const { node, now } = context;
  const { stored, lacks, pending } = situation;
  const settings = settingsOf(spec);
  const wasClosed = stored?.state === "closed-while-running";
  const isTainted = isTaintedWhileRunning(node, stored) && stored?.key === spec.taintKey;
  // What a node that is down shows is stale. It neither opens a gate nor runs its clock.
  if (wasClosed ? spec.whileRunning && isTainted && (pending || isDown(node)) : pending) return stored;

  const expired =
    stored?.state === "expired" && lacks ? { ...settings, state: stored.state, since: stored.since } : undefined;
  if (!spec.whileRunning || isDown(node) || !lacks)
    return expired ?? { ...settings, state: wasClosed || stored?.state === "reopened" ? "reopened" : "open" };

  const lackingSince = startedOrNow(lackingSinceOf(stored), now);
  if (!isTainted && !wasClosed && now < lackingSince + spec.whileRunning.afterSeconds * 1000)
    return { ...(expired ?? { ...settings, state: "lacking" }), lackingSince };
  return { ...settings, state: isTainted || hasRoom ? "closed-while-running" : "over-budget", lackingSince };
}

/** A gate that is closed opens as it would have. None is closed, since the node may have been moved on purpose. */
export function whileReleasing(context: Context, stored: Gate, situation: Situation): Gate {
  const { rebooted, lacks, pending } = situation;
  const { key, state, timeoutSeconds, onTimeout } = stored;
  const settings = { key, timeoutSeconds, onTimeout };
  const isMet = !lacks && !pending && !isDown(context.node);
  if (!isClosed(stored) || !carries(context.node, key)) {
    if (state === "closed-while-running" && !rebooted) return { ...settings, state: "open" };
    return rebooted || state === "due" || isClosed(stored) ? { ...settings, state: isMet ? "open" : "due" } : stored;
  }
  if (state === "closed-while-running" && !rebooted) return isMet ? { ...settings, state: "reopened" } : stored;
  if (timeoutSeconds && onTimeout)
    return onStartingNode(context, { taintKey: key, timeoutSeconds, onTimeout }, situation);
  if (isMet) return { ...settings, state: "open" };
  return rebooted ? { ...settings, state: "starting" } : stored;
}
