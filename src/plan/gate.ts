// A gate keeps a taint on a starting node until all that its policy requires is there. With `whileRunning`, it also
// closes on a running node that lacks something. `planGates` decides that in the three steps that follow it.

import { isValid, livePoliciesOf, type Policy, type ValidPolicy } from "../api/policy.ts";
import { DEFAULT_TIMEOUT_SECONDS, type GateSpec, type WhileRunning } from "../api/schema.ts";
import { sortedSet } from "../model/collections.ts";
import { isDown, isOutOfService, isPaused, isYoung, type Node } from "../model/node.ts";
import { isGateTaint, isOwnTaint, OWN_TAINT_VALUE, type Taint } from "../model/taint.ts";
import { someOf } from "../model/text.ts";
import { isPlausible, startedOrNow } from "../model/time.ts";
import { bootedAtOf, type Context } from "./claims/context.ts";
import type { ActiveClaim } from "./claims/lifecycle.ts";
import type { Effects, PlannedEvent, PolicyProblem, Reason } from "./effects.ts";
import type { Readiness } from "./readiness/readiness.ts";
import { isReleased, readRecord } from "./record/record.ts";
import { type Claim, type Gate, isClosed } from "./record/schema.ts";

export interface Gates extends Effects {
  /** The node's whole list of taints, after `taintChanges`. */
  readonly taints: readonly Taint[];
  readonly taintChanges: readonly TaintChange[];
  /** The policies that would close the running node, if their `maxNodes` has room for it. */
  readonly dueToClose: readonly ValidPolicy[];
  /** How long each gate that opens was closed, in milliseconds. */
  readonly gateWaits: readonly number[];
  /** A gate opens because of ResourceSlices, so they must not come from a cache. */
  readonly needsFreshSlices: boolean;
  gateOf(claim: Claim): Gate | undefined;
}

export function planGates(context: Context, readiness: readonly Readiness[]): Gates {
  const { node, now } = context;
  const moves = movesOf(context, readiness);
  const sharing = (key: string) => moves.filter((each) => each.key === key);
  const closedKeys = sortedSet(moves.filter(({ next }) => isClosed(next)).map(({ key }) => key));
  const added = closedKeys.filter((key) => !carries(node, key));
  const lifted = node.taints.filter((taint) => mayLift(taint, sharing(taint.key), context));
  const taints = [
    ...node.taints.filter((taint) => !lifted.includes(taint)),
    ...added.map((key) => ({ key, value: OWN_TAINT_VALUE, effect: "NoSchedule" })),
  ];

  const events: PlannedEvent[] = [];
  const problems: PolicyProblem[] = [];
  const wakes: (number | undefined)[] = [];
  const gateWaits: number[] = [];
  const dueToClose: ValidPolicy[] = [];
  for (const move of moves) {
    const { key, stored, next } = move;
    const { claim } = move.readiness;
    const trouble = troubleOf(move, taints);
    if (trouble && isActive(move)) problems.push({ policy: claim.policy, problem: { resource: key, ...trouble } });
    if (trouble && stored?.state !== next?.state)
      events.push({ type: "Warning", reason: trouble.reason, note: `Policy ${claim.policy}: ${trouble.message}` });
    const since = startedAt(stored);
    if (isClosed(stored) && !isClosed(next) && since !== undefined) gateWaits.push(Math.max(0, now - since));
    if (next?.state === "starting") wakes.push(timesOutAt(next, next));
    if (claim.phase !== "active" || !claim.source.spec.gate) continue;
    wakes.push(closesAt(next, claim.source.spec.gate));
    const wantsRoom = next?.state === "over-budget" || next?.state === "closed-while-running";
    if (wantsRoom && !isTaintedWhileRunning(node, stored?.key === key ? stored : undefined))
      dueToClose.push(claim.source);
  }
  return {
    taints,
    taintChanges: [
      ...added.map((key): TaintChange => ({ action: "add", key, why: whyClosed(sharing(key), context) })),
      ...lifted.map(({ key }): TaintChange => ({ action: "lift", key, why: whyOpen(sharing(key)) })),
    ],
    dueToClose,
    gateWaits,
    needsFreshSlices: moves.some((each) => isStarting(context, each.key, each) && opensOnSlices(each, lifted)),
    gateOf: (claim) => moves.find(({ readiness }) => readiness.claim === claim)?.next,
    events,
    problems,
    wakes: wakes.filter((at) => at !== undefined),
  };
}

// 1. Whether the node is starting or running, for each claim that has a gate.

/** One claim's gate, and where this plan takes it. */
export interface Move extends Situation {
  readonly readiness: Readiness;
  readonly key: string;
  readonly next: Gate | undefined;
}

function movesOf(context: Context, all: readonly Readiness[]): Move[] {
  const situationOf = (readiness: Readiness, stored: Gate | undefined) => {
    const { claim, pending } = readiness;
    return { readiness, stored, rebooted: claim.rebooted, lacks: awaitedBy(readiness).length > 0, pending };
  };
  const active = all.flatMap((readiness) => {
    const { claim } = readiness;
    const spec = claim.phase === "active" && claim.source.spec.gate;
    return spec ? { ...situationOf(readiness, storedGateOf(context, claim, spec)), spec, key: spec.taintKey } : [];
  });
  // A node is starting until all its gates are open.
  const isNodeStarting = active.some((each) => isStarting(context, each.key, each));
  return [
    ...active.map((each) => {
      const { spec, stored, rebooted, readiness } = each;
      const isFull = context.overBudget?.includes(readiness.claim.policy) ?? stored?.state === "over-budget";
      const running = onRunningNode(context, spec, each, !isFull);
      const staysClosed =
        stored?.state === "closed-while-running" && isClosed(running) && !rebooted && !isOutOfService(context.node);
      return { ...each, next: isNodeStarting && !staysClosed ? onStartingNode(context, spec, each) : running };
    }),
    ...all.flatMap((readiness) => {
      const { phase, gate } = readiness.claim;
      if (phase !== "releasing" || !gate) return [];
      const each = situationOf(readiness, gate);
      return { ...each, key: gate.key, next: whileReleasing(context, gate, each) };
    }),
  ];
}

/** A name that restock itself withholds from a queue is no reason to keep other pods off. */
export const awaitedBy = ({ unmet }: Readiness) => unmet.filter(({ reason }) => reason !== "Shrinking");

/** A taint outlasts the record that explains it. A gate with the same key takes it for what it was. */
function storedGateOf({ node, record, claims, now }: Context, claim: ActiveClaim, spec: GateSpec): Gate | undefined {
  const { gate } = claim;
  const key = spec.taintKey;
  if (gate?.state === "unknown")
    return spec.whileRunning ? { key, state: "closed-while-running", lackingSince: now } : { key, state: "starting" };
  const isLeftBehind = (other: Claim) =>
    other.gate?.key === key &&
    isTaintedWhileRunning(node, other.gate) &&
    !claims.active.some(({ policy, source }) => policy === other.policy && source.spec.gate?.taintKey === key);
  const isOwed = isClosed(gate) || gate?.state === "due";
  return !isOwed && record.claims.some(isLeftBehind) ? { key, state: "reopened" } : gate;
}

export function isStarting(
  { node, now, record }: Context,
  key: string,
  { stored, rebooted, pending }: Situation,
): boolean {
  const hasStartupTaint =
    carries(node, key) && !record.claims.some(({ gate }) => gate?.key === key && isTaintedWhileRunning(node, gate));
  const wasStarting = stored?.state === "starting" || stored?.state === "held" || stored?.state === "due";
  // Slices that are not listed yet are no reason to close a node that may be healthy.
  const isNewNode = stored === undefined && isYoung(node, now) && !pending;
  return rebooted || hasStartupTaint || wasStarting || isOutOfService(node) || isNewNode;
}

// 2. The gate's next state. record/schema.ts says what each state means.

/** What a gate goes by. */
export interface Situation {
  readonly stored: Gate | undefined;
  readonly rebooted: boolean;
  /** The node lacks something that the gate waits for. */
  readonly lacks: boolean;
  /** Slices or pods are not listed, so it may lack more. */
  readonly pending: boolean;
}

/** They are stored, so that a closed gate times out as it would have once its policy has gone. */
const settingsOf = ({ taintKey, timeoutSeconds, onTimeout }: GateSpec) => ({
  key: taintKey,
  timeoutSeconds,
  onTimeout,
});

function onStartingNode({ node, now }: Context, spec: GateSpec, situation: Situation): Gate {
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
function onRunningNode(context: Context, spec: GateSpec, situation: Situation, hasRoom: boolean): Gate | undefined {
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
function whileReleasing(context: Context, stored: Gate, situation: Situation): Gate {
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

// 3. Which taints that adds or lifts, and what is said of it.

const isActive = ({ readiness }: Move): boolean => readiness.claim.phase === "active";

/** `sharers` are the served gates with the taint's key. */
function mayLift(taint: Taint, sharers: readonly Move[], { claims }: Context): boolean {
  const frozen = claims.frozen.filter(({ gate }) => gate?.key === taint.key);
  if (frozen.some(({ gate }) => isClosed(gate))) return false;
  if (sharers.some((each) => isClosed(each.next) || (each.pending && isActive(each)))) return false;
  return sharers.length > 0 ? isGateTaint(taint) : isOwnTaint(taint) && frozen.length === 0;
}

const lacking = ({ readiness }: Move): string =>
  someOf(
    awaitedBy(readiness).map(({ message }) => message),
    5,
    "; ",
  );

function whyClosed(sharers: readonly Move[], { node }: Context): string {
  if (isDown(node)) return "the node is down";
  const reasons = sharers.filter(({ next }) => isClosed(next)).map(lacking);
  return reasons.filter(Boolean).join("; ") || "restock has not read the node's ResourceSlices or pods yet";
}

function whyOpen(sharers: readonly Move[]): string {
  if (sharers.length === 0) return "no policy has this gate for the node any more";
  if (sharers.some(({ next, lacks }) => next?.state === "reopened" && lacks))
    return "the policy no longer has gate.whileRunning";
  return sharers.some(({ next }) => next?.state === "expired")
    ? "the gate timed out"
    : "all declared resources are there";
}

/** What is wrong with a gate for as long as it stays in its next state. */
function troubleOf(move: Move, taints: readonly Taint[]): { reason: Reason; message: string } | undefined {
  const { key, next, readiness } = move;
  if (next?.timeoutSeconds && hasTimedOut(next)) {
    const outcome = next.state === "held" ? "stays closed" : "was opened";
    const message = `the gate ${key} timed out after ${next.timeoutSeconds} s and ${outcome}: ${lacking(move)}`;
    return { reason: "GateTimedOut", message };
  }
  // Another policy with the same key may have closed the node all the same.
  if (next?.state !== "over-budget" || taints.some((taint) => taint.key === key && isGateTaint(taint)))
    return undefined;
  const maxNodes = readiness.claim.phase === "active" && readiness.claim.source.spec.gate?.whileRunning?.maxNodes;
  const message = `the gate ${key} stays open though the node lacks something: maxNodes (${maxNodes}) allows no more running nodes to be tainted`;
  return { reason: "GateBudgetExhausted", message };
}

function opensOnSlices({ readiness, stored, next, rebooted, key }: Move, lifted: readonly Taint[]): boolean {
  if (next?.state !== "open" || !readiness.checks.some(({ restsOnSlices }) => restsOnSlices)) return false;
  return rebooted || stored?.state !== "open" || lifted.some((taint) => taint.key === key);
}

// What others ask about a gate.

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

/** How long a new or rebooted node is given to get its resources, with or without a gate. */
export function startsUntil(context: Context, claim: ActiveClaim, gates: Gates): number {
  const beganAt = Math.max(context.node.createdAt, bootedAtOf(context) ?? 0, startedAt(gates.gateOf(claim)) ?? 0);
  return beganAt + (claim.source.spec.gate?.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS) * 1000;
}

export interface TaintChange {
  readonly action: "add" | "lift";
  readonly key: string;
  /** For people. */
  readonly why: string;
}

export const describeTaintChange = ({ action, key, why }: TaintChange): string =>
  `${action} the taint ${key}:NoSchedule (${why})`;

export const carries = (node: Node, key: string): boolean =>
  node.taints.some((taint) => taint.key === key && isGateTaint(taint));

/** The gate taints on a node that no live policy will ever lift. A startup taint counts only if some policy names it. */
export function orphanedGateKeys(node: Node, policies: readonly Policy[]): string[] {
  const keys = node.taints.filter(isGateTaint).map(({ key }) => key);
  const hasKey = (key: string) => (policy: ValidPolicy) => policy.spec.gate?.taintKey === key;
  return keys
    .filter((key) => key.startsWith("restock.dev/") || policies.filter(isValid).some(hasKey(key)))
    .filter((key) => !livePoliciesOf(policies, node).some(hasKey(key)));
}

const RUNNING: readonly Gate["state"][] = ["closed-while-running", "reopened", "unknown"];

/** Whether `whileRunning` put this gate's taint on the node, or may have. That taint does not make it a starting node. */
const isTaintedWhileRunning = ({ taints }: Node, gate: Gate | undefined): boolean =>
  gate !== undefined &&
  RUNNING.includes(gate.state) &&
  taints.some((taint) => taint.key === gate.key && isOwnTaint(taint));

/**
 * Whether a node counts against `maxNodes`, whichever policy closed it. The record is written before the taint, both ways,
 * so either counts. A paused node whose taint has been lifted by hand does not.
 */
export const takesBudget = (node: Node): boolean =>
  readRecord(node).claims.some(
    (claim) =>
      isTaintedWhileRunning(node, claim.gate) ||
      (claim.gate?.state === "closed-while-running" && !isReleased(claim) && !isPaused(node)),
  );

export const budgetOf = ({ maxNodes }: WhileRunning, matchedNodes: number): number =>
  typeof maxNodes === "number" ? maxNodes : Math.ceil((Number.parseInt(maxNodes, 10) * matchedNodes) / 100);
