import { covers, isPattern } from "../../model/names.ts";
import { isDown, type Node } from "../../model/node.ts";
import { type Amounts, formatAmount } from "../../model/quantity.ts";
import { isStandingIn, mayHaveStandInCapacity } from "../../model/stand-in.ts";
import { isPlausible, startedOrNow } from "../../model/time.ts";
import type { Context } from "../claims/context.ts";
import type { Effects, PlannedEvent, PolicyProblem } from "../effects.ts";
import type { Claim, Supply } from "../record/schema.ts";
import type { Values } from "../values/values.ts";
import type { Readiness } from "./readiness.ts";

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
  readonly declared: string;
  /** Undefined while slices or pods are not listed. */
  readonly count: number | undefined;
  /** 0 where it is not known. */
  readonly capacity: number;
  /** Too little is there, or some devices are unhealthy. Any other fall is a change of configuration. */
  readonly isShort: boolean;
  /** Some of it is 0/0 and none is unhealthy, as until all plugins have found a restarted kubelet. */
  readonly mayBeRestarting: boolean;
}

/** Advertised names are left out, since restock writes them back itself. */
function readingsOf({ ownership }: Context, node: Node, readiness: Readiness): Reading[] {
  const checks = readiness.checks.filter(
    ({ list, name }) => ["devicePlugins", "waitFor", "draDrivers"].includes(list) && !ownership.advertised.has(name),
  );
  // Where a pattern holds each name to its own count, their sum adds nothing.
  return checks
    .filter(({ name }) => checks.every(({ pattern }) => pattern !== name))
    .map(({ list, name, pattern: declared = name, present, restsOnSlices }) => {
      const isUnmet = checks.some((check) => check.unmet && (check.name === name || covers(check.name, name)));
      if (restsOnSlices || list === "draDrivers")
        return { name, declared, count: present, capacity: 0, isShort: isUnmet, mayBeRestarting: present === 0 };
      // A name that is listed beside its pattern has a history of its own.
      const members = isPattern(name)
        ? ownership.membersOf(name).filter((member) => checks.every((check) => check.name !== member))
        : [name];
      const sum = (amounts: Amounts) => members.reduce((total, member) => total + (amounts.get(member) ?? 0), 0);
      const [count, capacity] = [sum(node.allocatable), sum(node.capacity)];
      const isShort = isUnmet || (list === "devicePlugins" && count < capacity);
      const mayBeRestarting =
        count >= capacity && (count === 0 || members.some((member) => !node.capacity.get(member)));
      const isUnsure = members.some((member) => mayHaveStandInCapacity(node, member));
      return { name, declared, count, capacity: isUnsure ? 0 : capacity, isShort, mayBeRestarting };
    });
}

function nextSupply({ node, now, rebooted }: Context, reading: Reading, last: Supply): Supply {
  const { count, isShort, mayBeRestarting } = reading;
  // A boot starts from nothing. What was lost before it is still told of when it is back.
  const stored = rebooted ? { ...last, count: 0, zeroSince: undefined } : last;
  const before = { ...stored, zeroSince: undefined };
  if (isDown(node) || isStandingIn(node)) return before;
  if (count === undefined) return stored;
  if (count >= stored.count || !isShort) return { ...before, count, short: (stored.short && isShort) || undefined };
  const zeroSince = startedOrNow(stored.zeroSince, now);
  if (mayBeRestarting && now < zeroSince + RESTART_MS) return { ...stored, zeroSince };
  return { ...before, count, short: true, losses: [...stored.losses, now].slice(-FLAPS) };
}

function eventsOf({ name, capacity }: Reading, before: Supply, after: Supply, isLoss: boolean): PlannedEvent[] {
  const show = (amount: number) => formatAmount(name, amount);
  const change = `from ${show(before.count)} to ${show(after.count)}`;
  const ofCapacity = capacity > after.count ? `, of a capacity of ${show(capacity)}` : "";
  if (isLoss) return [{ type: "Warning", reason: "ResourceLost", note: `${name} fell ${change}${ofCapacity}` }];
  if (!before.short || after.count <= before.count) return [];
  return [{ type: "Normal", reason: "ResourceRecovered", note: `${name} rose again ${change}${ofCapacity}` }];
}

function flapsUntil({ losses }: Supply, now: number): number | undefined {
  const [first] = losses;
  return first !== undefined && losses.length >= FLAPS && isPlausible(first, now) ? first + FLAP_WINDOW_MS : undefined;
}

function historyOf(context: Context, node: Node, readiness: Readiness) {
  const { claim } = readiness;
  return readingsOf(context, node, readiness).map((reading) => {
    const { name, declared } = reading;
    const before = claim.supply.find((each) => each.name === name) ?? { name, count: 0, losses: [] };
    const supply = nextSupply(context, reading, before);
    const isLoss = !context.rebooted && supply.short === true && supply.count < before.count;
    return { claim, declared, supply, isLoss, events: eventsOf(reading, before, supply, isLoss) };
  });
}

export interface Losses extends Effects {
  readonly losses: readonly Loss[];
  supplyOf(claim: Claim): Supply[];
}

/** Tells when a running node loses some of what is declared, and when that is back. A node that has left loses nothing. */
export function trackLosses(context: Context, { node }: Values, readiness: readonly Readiness[]): Losses {
  const { now } = context;
  const histories = readiness.flatMap((each) => (each.claim.phase === "active" ? historyOf(context, node, each) : []));
  return {
    losses: histories
      .filter(({ isLoss }) => isLoss)
      .map(({ claim, declared }) => ({ policy: claim.policy, resource: declared })),
    supplyOf: (wanted) =>
      histories
        .filter(({ claim, supply }) => claim === wanted && supply.count + supply.losses.length > 0)
        .map(({ supply }) => supply),
    // Policies that declare the same name share one Event.
    events: [...new Map(histories.flatMap((each) => each.events).map((event) => [event.note, event])).values()],
    problems: histories
      .filter(({ supply }) => now < (flapsUntil(supply, now) ?? 0))
      .map(({ claim, supply: { name } }): PolicyProblem => {
        const message = `${name} has been lost ${FLAPS} times or more in ${FLAP_WINDOW_MS / 60_000} minutes`;
        return { policy: claim.policy, problem: { resource: name, reason: "Flapping", message } };
      }),
    wakes: histories
      .flatMap(({ supply }) => [flapsUntil(supply, now), supply.zeroSince && supply.zeroSince + RESTART_MS])
      .filter((at) => at !== undefined),
  };
}
