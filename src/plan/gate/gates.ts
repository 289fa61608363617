import type { ValidPolicy } from "../../api/policy.ts";
import type { GateSpec } from "../../api/schema.ts";
import { sortedSet } from "../../model/collections.ts";
import { isDown, isOutOfService, isYoung, type Node } from "../../model/node.ts";
import type { Taint } from "../../model/taint.ts";
import { someOf } from "../../model/text.ts";
import { isPlausible, startedOrNow } from "../../model/time.ts";
import { bootSeenBy, isReboot } from "../claims/boot.ts";
import { owedGate } from "../claims/release.ts";
import { succeeds } from "../claims/remembered.ts";
import type { Context } from "../context.ts";
import { adding, type Draft, type PlannedEvent, recordingPerPolicy, type Step } from "../draft.ts";
import type { Readiness } from "../readiness/checks.ts";
import { type GateRecord, isClosed, type PolicyRecord, policyRecordOf } from "../record/schema.ts";
import type { TaintChange } from "../values/change.ts";
import {
  closesAt,
  isClosedWhileRunning,
  isTaintedWhileRunning,
  nextOnRunningNode,
  overBudgetMessage,
  type RunningGate,
} from "./running.ts";
import { carries, isGateTaint, OWN_TAINT_VALUE } from "./taint.ts";

export const hasTimedOut = (gate: GateRecord | undefined): boolean =>
  gate?.phase === "held" || gate?.phase === "expired";

export const timesOutAt = (gate: GateRecord | undefined, spec: GateSpec): number | undefined =>
  gate?.since === undefined ? undefined : gate.since + spec.timeoutSeconds * 1000;

/** One policy's gate. */
interface Gate {
  readonly readiness: Readiness;
  readonly spec: GateSpec;
  readonly stored: GateRecord | undefined;
  readonly rebooted: boolean;
}

type MovedGate = Gate & RunningGate;

/** A policy that comes back, under its own name or another, finds the gate that it left. */
function storedGateOf(
  { record, remembered, ownership: { live, frozen } }: Context,
  policy: ValidPolicy,
): GateRecord | undefined {
  const owner = policyRecordOf(record, policy.name);
  if (owner) return owner.gate;
  const isLeft = (each: PolicyRecord) =>
    !frozen.includes(each) && live.every((other) => other === policy || other.name !== each.name);
  const earlier = [...record.policies.filter(isLeft), ...remembered].filter((each) => succeeds(policy, each));
  return earlier.map(owedGate).find(Boolean) ?? earlier.find(({ name }) => name === policy.name)?.gate;
}

/**
 * Until their release, the gate still waits for the plugins that its policy has dropped, and for those of a lost policy
 * whose key it has. Their minimums are not on record.
 */
function withDroppedPlugins({ ownership }: Context, node: Node, { readiness, spec }: Gate): Readiness {
  const isInherited = ({ name, awaitedBy }: PolicyRecord) =>
    awaitedBy === spec.taintKey && ownership.live.every((policy) => policy.name !== name);
  const dropped = ownership.releases
    .filter((release) => release.name === readiness.policy.name || isInherited(release))
    .flatMap(({ plugins }) => plugins);
  if (dropped.length === 0 || dropped.some((name) => node.allocatable.get(name))) return readiness;
  const message = `${someOf(dropped, 5)}: none allocatable, and not yet released`;
  return { ...readiness, unmet: [...readiness.unmet, { resource: "", reason: "ResourceMissing", message }] };
}

function isStarting({ readiness, spec, stored, rebooted }: Gate, { node, now, record }: Context): boolean {
  const isRunningTaint = ({ gate }: PolicyRecord) => gate?.key === spec.taintKey && isTaintedWhileRunning(node, gate);
  const hasStartupTaint = carries(node, spec.taintKey) && !record.policies.some(isRunningTaint);
  const isShut = hasStartupTaint || (isClosed(stored) && !isClosedWhileRunning(stored));
  // Slices that are not listed yet are no reason to close a node that may be healthy.
  const isNewNode = stored === undefined && isYoung(node, now) && !readiness.pending;
  return rebooted || isShut || isOutOfService(node) || isNewNode;
}

function nextOnStartingNode({ readiness, spec, stored, rebooted }: Gate, { node, now }: Context): GateRecord {
  const key = spec.taintKey;
  // What a node that is down shows is stale, and its time does not run.
  if (isDown(node)) return { key, phase: "closed" };
  if (readiness.unmet.length === 0 && !readiness.pending) return { key, phase: "open" };
  const started = rebooted ? undefined : stored?.since;
  const isClockRunning = started !== undefined && isPlausible(started, now);
  const isStillOpen = stored?.phase === "open" && !rebooted;
  const waitsForAList = readiness.pending && (isClockRunning || isStillOpen);
  if (stored && waitsForAList) return { ...stored, key };
  const since = isClockRunning ? started : now;
  if (now < since + spec.timeoutSeconds * 1000) return { key, phase: "closed", since };
  return { key, phase: spec.onTimeout === "Hold" ? "held" : "expired", since };
}

/** A running node's taint may outlast the record that explains it. A gate with the same key then takes that over. */
function withTaintLeftBehind({ node, record, ownership }: Context, { spec, stored }: Gate): GateRecord | undefined {
  const key = spec.taintKey;
  const hasLeftIt = ({ name, gate }: PolicyRecord) =>
    gate?.key === key &&
    isTaintedWhileRunning(node, gate) &&
    !ownership.live.some((policy) => policy.name === name && policy.spec.gate?.taintKey === key);
  if (isClosedWhileRunning(stored) || !record.policies.some(hasLeftIt)) return stored;
  return { phase: "open", ...stored, key, running: "reopened" };
}

function move(context: Context, planned: Node, each: Gate, isNodeStarting: boolean): MovedGate {
  const { readiness, spec, stored, rebooted } = each;
  const staysRunning = isClosedWhileRunning(stored) && !rebooted && !isOutOfService(context.node);
  const gate = { ...each, readiness: withDroppedPlugins(context, planned, each) };
  // A plugin that the policy has dropped keeps a running node closed, but closes none.
  const mayClose = readiness.unmet.length > 0 || isClosedWhileRunning(stored);
  const runningSpec = mayClose ? spec : { ...spec, whileRunning: undefined };
  if (!isNodeStarting || staysRunning)
    return { ...gate, ...nextOnRunningNode(context, gate.readiness, runningSpec, withTaintLeftBehind(context, each)) };
  const next = nextOnStartingNode(gate, context);
  // A node whose gate has timed out and opened is a running one that lacks something.
  const startsClock = next.phase === "expired" && runningSpec.whileRunning !== undefined;
  return {
    ...gate,
    next: startsClock ? { ...next, lackingSince: startedOrNow(stored?.lackingSince, context.now) } : next,
  };
}

const lacking = ({ unmet }: Readiness): string =>
  someOf(
    unmet.map(({ message }) => message),
    5,
    "; ",
  );

export const timeoutMessage = (readiness: Readiness, spec: GateSpec): string =>
  `the gate ${spec.taintKey} timed out after ${spec.timeoutSeconds} s and ${spec.onTimeout === "Hold" ? "stays closed" : "was opened"}: ${lacking(readiness)}`;

/** `sharers` are the live gates with the taint's key. */
function mayLift(taint: Taint, sharers: readonly MovedGate[], { ownership }: Context): boolean {
  const frozen = [...ownership.frozen, ...ownership.releases].filter(({ gate }) => gate?.key === taint.key);
  const isHeld = sharers.some(({ next }) => isClosed(next)) || frozen.some(({ gate }) => isClosed(gate));
  const isUndecided = sharers.some(({ readiness }) => readiness.pending);
  const isOwnLeftover = taint.value === OWN_TAINT_VALUE && frozen.length === 0;
  return isGateTaint(taint) && !isHeld && !isUndecided && (sharers.length > 0 || isOwnLeftover);
}

function whyClosed(sharers: readonly MovedGate[], node: Node): string {
  if (isDown(node)) return "the node is down";
  const reasons = sharers.filter(({ next }) => isClosed(next)).map(({ readiness }) => lacking(readiness));
  return reasons.filter(Boolean).join("; ") || "its ResourceSlices or pods are not listed yet";
}

function whyOpen(sharers: readonly MovedGate[]): string {
  if (sharers.length === 0) return "no policy has this gate for the node any more";
  if (sharers.some(({ next, readiness }) => next?.running === "reopened" && readiness.unmet.length > 0))
    return "the policy no longer closes running nodes";
  return sharers.some(({ next }) => next?.phase === "expired")
    ? "the gate timed out"
    : "all declared resources are there";
}

function opensOnSlices({ readiness, stored, next, rebooted }: MovedGate, lifted: readonly Taint[]): boolean {
  if (next?.phase !== "open" || !readiness.restsOnSlices) return false;
  const wasOpen = stored?.phase === "open" && !rebooted;
  return !wasOpen || lifted.some(({ key }) => key === next.key);
}

function timeoutEvents({ readiness, spec, stored, next }: MovedGate): PlannedEvent[] {
  if (!hasTimedOut(next) || stored?.phase === next?.phase) return [];
  const note = `Policy ${readiness.policy.name}: ${timeoutMessage(readiness, spec)}`;
  return [{ type: "Warning", reason: "GateTimedOut", note }];
}

function budgetEvents({ readiness, spec, stored, next }: MovedGate): PlannedEvent[] {
  if (next?.running !== "over-budget" || stored?.running === "over-budget") return [];
  const note = `Policy ${readiness.policy.name}: ${overBudgetMessage(spec)}`;
  return [{ type: "Warning", reason: "GateBudgetExhausted", note }];
}

function waitsEnded({ stored, next }: MovedGate, now: number): number[] {
  const opens = isClosed(stored) && !isClosed(next);
  return opens && stored?.since !== undefined ? [Math.max(0, now - stored.since)] : [];
}

/** Keeps a taint on a starting node, or with `whileRunning` on one that lacks something, until what its policies declare is there. */
export const gate: Step = (context, draft) => {
  const { node, record, remembered, now } = context;
  const before = draft.readiness.flatMap((readiness): Gate[] => {
    const { spec } = readiness.policy;
    if (!spec.gate) return [];
    return [
      {
        readiness,
        spec: spec.gate,
        stored: storedGateOf(context, readiness.policy),
        rebooted: isReboot(bootSeenBy(readiness.policy, record, remembered), node.boot),
      },
    ];
  });
  const starting = before.some((each) => isStarting(each, context));
  const gates = before.map((each) => move(context, draft.node, each, starting));
  const sharing = (key: string) => gates.filter(({ spec }) => spec.taintKey === key);

  const closedKeys = sortedSet(gates.filter(({ next }) => isClosed(next)).map(({ spec }) => spec.taintKey));
  const added = closedKeys.filter((key) => !carries(node, key));
  const lifted = node.taints.filter((taint) => mayLift(taint, sharing(taint.key), context));
  const taints = [
    ...node.taints.filter((taint) => !lifted.includes(taint)),
    ...added.map((key) => ({ key, value: OWN_TAINT_VALUE, effect: "NoSchedule" })),
  ];

  const gated: Draft = {
    ...adding(draft, {
      events: gates.flatMap((each) => [...timeoutEvents(each), ...budgetEvents(each)]),
      wakes: gates.flatMap(({ next, spec }) => closesAt(next, spec) ?? []),
    }),
    dueToClose: gates.filter(({ isDue }) => isDue).map(({ readiness }) => readiness.policy),
    node: { ...draft.node, taints },
    taintChanges: [
      ...added.map((key): TaintChange => ({ action: "add", key, why: whyClosed(sharing(key), node) })),
      ...lifted.map(({ key }): TaintChange => ({ action: "lift", key, why: whyOpen(sharing(key)) })),
    ],
    gateWaits: gates.flatMap((each) => waitsEnded(each, now)),
    needsFreshSlices: starting && gates.some((each) => opensOnSlices(each, lifted)),
  };
  return recordingPerPolicy(context, gated, ({ name }) => ({
    gate: gates.find(({ readiness }) => readiness.policy.name === name)?.next,
  }));
};
