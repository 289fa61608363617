import { isValid, livePoliciesOf, type Policy, type ValidPolicy } from "../../api/policy.ts";
import type { GateSpec } from "../../api/schema.ts";
import { sortedSet } from "../../model/collections.ts";
import { isGateKey } from "../../model/names.ts";
import { isDown, isOutOfService, isYoung, type Node } from "../../model/node.ts";
import type { Taint } from "../../model/taint.ts";
import { someOf } from "../../model/text.ts";
import type { Readiness } from "../state/readiness.ts";
import { type GateRecord, type NodeRecord, type PolicyRecord, policyRecordOf } from "../state/record.ts";
import type { PlannedEvent, TaintChange } from "../types.ts";
import { isNewBootFor } from "./strip.ts";

/** The value of the taints that restock adds. It may lift those even after their policy has gone. */
export const OWN_TAINT_VALUE = "restock";

/** Replicas' clocks differ a little. A start time further ahead than this is forged, and would never time out. */
const CLOCK_SLACK_MS = 60_000;

export const isGateTaint = ({ key, effect }: Taint): boolean => effect === "NoSchedule" && isGateKey(key);

export const carries = (node: Node, key: string): boolean =>
  node.taints.some((taint) => taint.key === key && isGateTaint(taint));

export const isClosed = (gate: GateRecord | undefined): boolean => gate?.phase === "closed" || gate?.phase === "held";

export const timesOutAt = (gate: GateRecord | undefined, spec: GateSpec): number | undefined =>
  gate?.since === undefined ? undefined : gate.since + spec.timeoutSeconds * 1000;

interface Gate {
  readonly readiness: Readiness;
  readonly spec: GateSpec;
  readonly stored: GateRecord | undefined;
  readonly rebooted: boolean;
}

function isStarting({ readiness, spec, stored, rebooted }: Gate, node: Node, now: number): boolean {
  if (rebooted || isClosed(stored) || carries(node, spec.taintKey) || isOutOfService(node)) return true;
  // Slices that are not listed yet are no reason to close a node that may be healthy.
  return stored === undefined && isYoung(node, now) && !readiness.pending;
}

function nextOnStartingNode({ readiness, spec, stored, rebooted }: Gate, node: Node, now: number): GateRecord {
  const key = spec.taintKey;
  // What a node that is down shows is stale, and its time does not run.
  if (isDown(node)) return { key, phase: "closed" };
  if (readiness.unmet.length === 0 && !readiness.pending) return { key, phase: "open" };
  const started = rebooted ? undefined : stored?.since;
  const since = started !== undefined && started <= now + CLOCK_SLACK_MS ? started : now;
  if (readiness.pending && stored && (since === started || (stored.phase === "open" && !rebooted)))
    return { ...stored, key };
  if (now < since + spec.timeoutSeconds * 1000) return { key, phase: "closed", since };
  return { key, phase: spec.onTimeout === "Hold" ? "held" : "expired", since };
}

function nextOnRunningNode({ readiness, spec, stored }: Gate): GateRecord | undefined {
  if (readiness.pending) return stored;
  return stored?.phase === "expired" && readiness.unmet.length > 0
    ? { ...stored, key: spec.taintKey }
    : { key: spec.taintKey, phase: "open" };
}

const lacking = ({ unmet }: Readiness): string =>
  someOf(
    unmet.map(({ message }) => message),
    5,
    "; ",
  );

export const timeoutMessage = (readiness: Readiness, spec: GateSpec): string =>
  `the gate ${spec.taintKey} timed out after ${spec.timeoutSeconds} s and ${spec.onTimeout === "Hold" ? "stays closed" : "was opened"}: ${lacking(readiness)}`;

export interface Gated {
  /** By policy name. */
  readonly records: ReadonlyMap<string, GateRecord | undefined>;
  readonly taintChanges: readonly TaintChange[];
  readonly taints: readonly Taint[];
  readonly events: readonly PlannedEvent[];
  readonly waits: readonly number[];
  readonly needsFreshSlices: boolean;
}

export function gate(
  node: Node,
  readinesses: readonly Readiness[],
  frozen: readonly PolicyRecord[],
  record: NodeRecord,
  now: number,
): Gated {
  const before = readinesses.flatMap((readiness): Gate[] => {
    const { name, spec } = readiness.policy;
    return spec.gate
      ? [
          {
            readiness,
            spec: spec.gate,
            stored: policyRecordOf(record, name)?.gate,
            rebooted: isNewBootFor(name, node, record),
          },
        ]
      : [];
  });
  const starting = before.some((each) => isStarting(each, node, now));
  const gates = before.map((each) => ({
    ...each,
    next: starting ? nextOnStartingNode(each, node, now) : nextOnRunningNode(each),
  }));

  const closed = gates.filter(({ next }) => isClosed(next));
  const added = sortedSet(closed.map(({ spec }) => spec.taintKey)).filter((key) => !carries(node, key));
  const mayLift = (taint: Taint): boolean => {
    if (!isGateTaint(taint) || closed.some(({ spec }) => spec.taintKey === taint.key)) return false;
    if (gates.some(({ spec, readiness }) => spec.taintKey === taint.key && readiness.pending)) return false;
    const frozenGates = frozen.filter((owner) => owner.gate?.key === taint.key);
    if (frozenGates.some((owner) => isClosed(owner.gate))) return false;
    return (
      gates.some(({ spec }) => spec.taintKey === taint.key) ||
      (taint.value === OWN_TAINT_VALUE && frozenGates.length === 0)
    );
  };
  const lifted = node.taints.filter(mayLift);

  const whyClosed = (key: string) => {
    const holders = closed.filter(({ spec }) => spec.taintKey === key).map(({ readiness }) => lacking(readiness));
    return isDown(node)
      ? "the node is down"
      : holders.filter(Boolean).join("; ") || "its ResourceSlices are not listed yet";
  };
  const whyOpen = (key: string) => {
    const phases = gates.filter(({ spec }) => spec.taintKey === key).map(({ next }) => next?.phase);
    if (phases.length === 0) return "no policy has this gate for the node any more";
    return phases.includes("expired") ? "the gate timed out" : "all declared resources are there";
  };

  return {
    records: new Map(gates.map(({ readiness, next }) => [readiness.policy.name, next])),
    taintChanges: [
      ...added.map((key): TaintChange => ({ action: "add", key, cause: whyClosed(key) })),
      ...lifted.map(({ key }): TaintChange => ({ action: "lift", key, cause: whyOpen(key) })),
    ],
    taints: [
      ...node.taints.filter((taint) => !lifted.includes(taint)),
      ...added.map((key) => ({ key, value: OWN_TAINT_VALUE, effect: "NoSchedule" })),
    ],
    events: gates
      .filter(
        ({ stored, next }) => (next?.phase === "held" || next?.phase === "expired") && stored?.phase !== next.phase,
      )
      .map(({ readiness, spec }) => ({
        type: "Warning",
        reason: "GateTimedOut",
        note: `Policy ${readiness.policy.name}: ${timeoutMessage(readiness, spec)}`,
      })),
    waits: gates.flatMap(({ stored, next }) =>
      stored?.since !== undefined && isClosed(stored) && !isClosed(next) ? Math.max(0, now - stored.since) : [],
    ),
    needsFreshSlices:
      starting &&
      gates.some(
        ({ readiness, stored, next, rebooted }) =>
          !!readiness.policy.spec.draDrivers?.length &&
          next?.phase === "open" &&
          (rebooted || stored?.phase !== "open" || lifted.some(({ key }) => key === next.key)),
      ),
  };
}

/** The gate taints on a node that no live policy will ever lift. A start-up taint counts only if some policy names it. */
export function orphanedGateKeys(node: Node, policies: readonly Policy[]): string[] {
  const keys = node.taints.filter(isGateTaint).map(({ key }) => key);
  const hasKey = (key: string) => (policy: ValidPolicy) => policy.spec.gate?.taintKey === key;
  return keys
    .filter((key) => key.startsWith("restock.dev/") || policies.filter(isValid).some(hasKey(key)))
    .filter((key) => !livePoliciesOf(policies, node).some(hasKey(key)));
}
