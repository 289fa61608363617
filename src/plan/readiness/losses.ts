import type { ValidPolicy } from "../../api/policy.ts";
import { covers, isPattern } from "../../model/names.ts";
import { isDown, type Node } from "../../model/node.ts";
import { type Amounts, formatAmount } from "../../model/quantity.ts";
import { isPlausible, startedOrNow } from "../../model/time.ts";
import type { Context } from "../context.ts";
import { adding, type PlannedEvent, recordingPerPolicy, type Step } from "../draft.ts";
import type { PolicyProblem } from "../problem.ts";
import { policyRecordOf, type Supply } from "../record/schema.ts";
import { resourceChecksOf } from "./checks.ts";

/** A restarted kubelet shows 0/0 until its plugins register, and has deleted its slices. That is no loss for this long. */
const RESTART_MS = 60_000;
const FLAPS = 3;
const FLAP_WINDOW_MS = 1_800_000;

export interface Loss {
  readonly policy: string;
  /** The declared name or pattern. */
  readonly resource: string;
}

/** One entry of a policy, as the node has it now. */
interface Reading {
  readonly name: string;
  /** Undefined while slices or pods are not listed. */
  readonly count: number | undefined;
  readonly capacity: number;
  /** Too little is there, or some devices are unhealthy. Any other fall is a change of configuration. */
  readonly isShort: boolean;
  /** Some of it is 0/0 and none is unhealthy, as until all plugins have found a restarted kubelet. */
  readonly mayBeRestarting: boolean;
}

/** Advertised names are left out, since restock writes them back itself. */
function readingsOf(context: Context, node: Node, policy: ValidPolicy): Reading[] {
  const { ownership } = context;
  const checks = resourceChecksOf(context, node, policy).filter(
    ({ list, name }) => ["devicePlugins", "waitFor", "draDrivers"].includes(list) && !ownership.advertised.has(name),
  );
  return checks.map(({ list, name, present, restsOnSlices }) => {
    const isUnmet = checks.some((check) => check.unmet && (check.name === name || covers(check.name, name)));
    if (restsOnSlices || list === "draDrivers")
      return { name, count: present, capacity: 0, isShort: isUnmet, mayBeRestarting: present === 0 };
    // A name that is listed beside its pattern has a history of its own.
    const members = isPattern(name)
      ? ownership.namesMatching(name).filter((member) => checks.every((check) => check.name !== member))
      : [name];
    const sum = (amounts: Amounts) => members.reduce((total, member) => total + (amounts.get(member) ?? 0), 0);
    const [count, capacity] = [sum(node.allocatable), sum(node.capacity)];
    const isShort = isUnmet || (list === "devicePlugins" && count < capacity);
    const mayBeRestarting = count >= capacity && (count === 0 || members.some((member) => !node.capacity.get(member)));
    return { name, count, capacity, isShort, mayBeRestarting };
  });
}

function nextSupply({ node, now, rebooted }: Context, reading: Reading, stored: Supply): Supply {
  const { count, isShort, mayBeRestarting } = reading;
  const before = { ...stored, zeroSince: undefined };
  // A boot starts from nothing. What was lost before it is still told of when it is back.
  if (rebooted) return { ...before, count: stored.short ? 0 : (count ?? 0) };
  if (isDown(node)) return before;
  if (count === undefined) return stored;
  if (count >= stored.count || !isShort) return { ...before, count, short: (stored.short && isShort) || undefined };
  const zeroSince = startedOrNow(stored.zeroSince, now);
  if (mayBeRestarting && now < zeroSince + RESTART_MS) return { ...stored, zeroSince };
  return { ...before, count, short: true, lostAt: [...stored.lostAt, now].slice(-FLAPS) };
}

function eventsOf({ name, capacity }: Reading, before: Supply, after: Supply, isLoss: boolean): PlannedEvent[] {
  const show = (amount: number) => formatAmount(name, amount);
  const change = `from ${show(before.count)} to ${show(after.count)}`;
  const ofCapacity = capacity > after.count ? `, of a capacity of ${show(capacity)}` : "";
  if (isLoss) return [{ type: "Warning", reason: "ResourceLost", note: `${name} fell ${change}${ofCapacity}` }];
  if (!before.short || after.count <= before.count) return [];
  return [{ type: "Normal", reason: "ResourceRecovered", note: `${name} is back ${change}${ofCapacity}` }];
}

function flapsUntil({ lostAt }: Supply, now: number): number | undefined {
  const [first] = lostAt;
  return first !== undefined && lostAt.length >= FLAPS && isPlausible(first, now) ? first + FLAP_WINDOW_MS : undefined;
}

function historyOf(context: Context, node: Node, policy: ValidPolicy) {
  const stored = policyRecordOf(context.record, policy.name)?.supply ?? [];
  return readingsOf(context, node, policy).map((reading) => {
    const { name } = reading;
    const before = stored.find((each) => each.name === name) ?? { name, count: 0, lostAt: [] };
    const supply = nextSupply(context, reading, before);
    const isLoss = !context.rebooted && supply.short === true && supply.count < before.count;
    return { policy: policy.name, supply, isLoss, events: eventsOf(reading, before, supply, isLoss) };
  });
}

/** Tells when a running node loses some of what is declared, and when that is back. */
export const lossHistory: Step = (context, draft) => {
  const { now, ownership } = context;
  const histories = ownership.live.flatMap((policy) => historyOf(context, draft.node, policy));
  if (histories.length === 0) return draft;
  // Policies that declare the same name share one Event.
  const events = [...new Map(histories.flatMap((each) => each.events).map((event) => [event.note, event])).values()];
  const problems = histories
    .filter(({ supply }) => now < (flapsUntil(supply, now) ?? 0))
    .map(({ policy, supply: { name } }): PolicyProblem => {
      const message = `${name} has been lost ${FLAPS} times or more in ${FLAP_WINDOW_MS / 60_000} minutes`;
      return { policy, problem: { resource: name, reason: "Flapping", message } };
    });
  const wakes = histories
    .flatMap(({ supply }) => [flapsUntil(supply, now), supply.zeroSince && supply.zeroSince + RESTART_MS])
    .filter((at) => at !== undefined);
  const losses = histories
    .filter(({ isLoss }) => isLoss)
    .map(({ policy, supply }) => ({ policy, resource: supply.name }));
  return recordingPerPolicy(context, adding({ ...draft, losses }, { events, problems, wakes }), ({ name }) => ({
    supply: histories
      .filter(({ policy, supply }) => policy === name && supply.count + supply.lostAt.length > 0)
      .map(({ supply }) => supply),
  }));
};
