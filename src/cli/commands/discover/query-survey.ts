// What a group of nodes has, who writes it, and which of them fall short, for `restock discover`.

import { MAX_ENTRIES } from "../../../api/schema-rules.ts";
import { compareText, groupBy, own, sortedSet } from "../../../model/collections.ts";
import type { DraNames, Slice } from "../../../model/dra.ts";
import { isKubeletsOwn } from "../../../model/kubelet-names.ts";
import { domainOf, isExtendedName, QUALIFIED_PATTERN } from "../../../model/names.ts";
import { isUp, isYoung, type Node, namesOn, namesOwnedByNfd } from "../../../model/node.ts";
import { formatAmount, MAX_COUNT } from "../../../model/quantity.ts";
import { clip, namesOf, plural, someOf } from "../../../model/text.ts";
import { countDevices, showValue, valueOn } from "../../../plan/index.ts";
import { isGpuName } from "./query-gpus.ts";

export interface Member {
  readonly node: Node;
  /** Its own, and all that are not one node's own. */
  readonly slices: readonly Slice[];
  /** Equal for nodes that should have the same devices. Undefined where nothing says what the node is like. */
  readonly model: string | undefined;
  /** Set if it reports fewer GPUs than its labels promise. */
  readonly missingGpus: string | undefined;
}

export interface Surroundings {
  readonly draNames: DraNames;
  readonly now: number;
}

export interface Shortfall {
  readonly node: Node;
  readonly why: string;
}

/** One resource, pattern or DRA driver of a group. */
export interface Stock {
  readonly list: "advertise" | "devicePlugins" | "waitFor" | "draDrivers";
  readonly name: string;
  /** What every healthy node has. */
  readonly minimum: number;
  /** What to declare: under `advertise`, what most have. */
  readonly amount: number;
  readonly doubts: readonly string[];
  readonly shortfalls: readonly Shortfall[];
  /** The healthy nodes that have some. */
  readonly holders?: readonly Member[];
  /** Its plugin, where that is known. */
  readonly daemonSet?: string | undefined;
}

interface Reading extends Member {
  readonly capacity: number;
  readonly allocatable: number;
  readonly shown: string;
  /** What it shows says nothing of what it should have. */
  readonly abstains: boolean;
  /** It had some, and has none left. */
  readonly hasDied: boolean;
}

/** A plugin's value is written by the `kubelet`. `kubelet-alone` has no plugin behind it. */
type Writer =
  | { readonly kind: "kubelet" | "kubelet-alone" | "hand" | "unknown" }
  | { readonly kind: "controller"; readonly name: string };

function writerOn(node: Node, name: string): Writer | undefined {
  if (namesOwnedByNfd(node).includes(name)) return { kind: "controller", name: "Node Feature Discovery" };
  // A zero says nothing of its writer: the kubelet zeroes both kinds.
  if (!node.capacity.get(name)) return undefined;
  const manager = own(node.othersWrote, name);
  if (!manager && isKubeletsOwn(node, name)) return { kind: "kubelet-alone" };
  if (node.kubeletWrote?.includes(name)) return { kind: "kubelet" };
  if (!manager) return { kind: "unknown" };
  // What restock wrote, and a cleanup has left, is as good as patched in by hand.
  return /^(kubectl|curl$|restock$)/.test(manager) ? { kind: "hand" } : { kind: "controller", name: clip(manager, 64) };
}

const describeWriter = (writer: Writer): string =>
  writer.kind === "controller"
    ? writer.name
    : {
        kubelet: "the kubelet",
        "kubelet-alone": "the kubelet with no plugin",
        hand: "kubectl, curl or restock",
        unknown: "an unknown writer",
      }[writer.kind];

export const degraded = (node: Node, now: number, why: string): Shortfall => ({
  node,
  why: `${isYoung(node, now) ? "starting or degraded" : "degraded"}: ${why}`,
});

/** The value that more than half have. */
function majorityOf(values: readonly number[]): number | undefined {
  return [...groupBy(values, (value) => value)].find(([, same]) => same.length * 2 > values.length)?.[0];
}

const least = (values: readonly number[]): number => values.reduce((a, b) => Math.min(a, b), MAX_COUNT);

/** With `countsMatter`, less than the others is a fault. Otherwise only none is. */
function judge(name: string, readings: readonly Reading[], countsMatter: boolean, now: number) {
  const voting = readings.filter(({ abstains, missingGpus }) => !abstains && !(missingGpus && isGpuName(name)));
  const voters = voting.length > 0 ? voting : readings.filter(({ capacity }) => capacity > 0);
  const norms = new Map(
    [...groupBy(voters, ({ model }) => model)].map(([model, alike]) => [
      model,
      model === undefined ? undefined : majorityOf(alike.map(({ capacity }) => capacity)),
    ]),
  );
  const isBelowNorm = ({ model, capacity }: Reading) =>
    capacity < (norms.get(model) ?? 0) && (countsMatter || capacity === 0);
  const sound = voters.filter((reading) => !isBelowNorm(reading));
  const minimum = sound.length > 0 ? least(sound.map(({ capacity }) => capacity)) : 0;

  const shortfalls = readings.flatMap((reading): Shortfall[] => {
    const { node, model, capacity, allocatable, shown, hasDied } = reading;
    if (!isUp(node)) return [];
    if (isBelowNorm(reading) || capacity < minimum) {
      const expected = formatAmount(name, norms.get(model) || minimum);
      return [degraded(node, now, `${name} is ${shown}, where nodes like it have ${expected}`)];
    }
    if (hasDied) return [degraded(node, now, `${name} is ${shown}`)];
    const isUnhealthy = allocatable < capacity && (countsMatter || allocatable < minimum);
    return isUnhealthy ? [degraded(node, now, `${name} is ${shown}, so not all of it is allocatable`)] : [];
  });

  const byAmount = [...groupBy(sound, ({ capacity }) => capacity)].sort(([a], [b]) => a - b);
  const spread = byAmount.map(
    ([amount, same]) => `${amount ? formatAmount(name, amount) : "none"} on ${namesOf(same.map(({ node }) => node))}`,
  );
  return {
    minimum,
    usual: majorityOf(sound.map(({ capacity }) => capacity)),
    shortfalls,
    holders: sound.filter(({ node, capacity }) => isUp(node) && capacity > 0),
    doubts:
      spread.length > 1
        ? [`${name} differs (${someOf(spread, 4, "; ")}); if a label tells these nodes apart, pass it as --by`]
        : [],
  };
}

function readingOf(member: Member, name: string, { now }: Surroundings): Reading {
  const { node } = member;
  const value = valueOn(node, name);
  const { capacity = 0, allocatable = 0 } = value;
  // A 0 is a plugin that has died, unless that vendor's devices are there under another name, as after a MIG change.
  const isSibling = ([other, count]: [string, number]) =>
    count > 0 && other.startsWith(domainOf(name)) && own(node.othersWrote, other) === undefined;
  const hasDied = value.capacity === 0 && ![...node.capacity].some(isSibling);
  const abstains = !isUp(node) || hasDied || (capacity === 0 && isYoung(node, now));
  return { ...member, capacity, allocatable, shown: showValue(name, value), abstains, hasDied };
}

/** The driver's devices can stand for the name. */
function serves(driver: string, name: string, draNames: DraNames): boolean {
  const drivers = draNames.get(name);
  return drivers?.kind === "any" || (drivers?.kind === "one" && drivers.name === driver);
}

function resourceStock(name: string, members: readonly Member[], surroundings: Surroundings): Stock {
  const { draNames, now } = surroundings;
  const evidence = members.flatMap(({ node }) => writerOn(node, name) ?? []);
  const writers = sortedSet(evidence.map(describeWriter));
  if (members.every(({ node }) => !node.capacity.get(name))) {
    const nodes = members.map(({ node }) => node).filter((node) => node.capacity.has(name));
    const doubt = `${name} is 0 on ${namesOf(nodes)}: it is left over, or whatever writes it is not running. Its writer is unknown, so it is under waitFor`;
    return { list: "waitFor", name, minimum: 0, amount: 0, doubts: [doubt], shortfalls: [] };
  }

  const isDras = ({ node, slices }: Member) =>
    !node.capacity.get(name) &&
    slices.some(({ driver }) => serves(driver, name, draNames) && countDevices(slices, node, driver) > 0);
  const readings = members.filter((each) => !isDras(each)).map((each) => readingOf(each, name, surroundings));
  const kinds = new Set(evidence.map(({ kind }) => kind));
  const [kind = "mixed"] = kinds.size === 1 ? kinds : [];

  if (kind === "controller") {
    // Its values may move, or keep some back, so all that can be asked is that there is any.
    const present = readings.map((each) => ({
      ...each,
      capacity: Math.min(each.capacity, 1),
      allocatable: Math.min(each.allocatable, 1),
    }));
    const { minimum, shortfalls, holders } = judge(name, present, false, now);
    const doubt = `${name} is written by ${someOf(writers, 3)}, so it is under waitFor`;
    return { list: "waitFor", name, minimum, amount: minimum, shortfalls, holders, doubts: [doubt] };
  }
  const { minimum, usual, doubts, shortfalls, holders } = judge(name, readings, kind !== "hand", now);
  const stock = { name, minimum, amount: minimum, doubts, shortfalls, holders };
  const onlyWaitedFor = (why: string): Stock => ({
    ...stock,
    list: "waitFor",
    doubts: [`${name} ${why}, so it is under waitFor`, ...doubts],
  });
  switch (kind) {
    case "kubelet":
      return { ...stock, list: "devicePlugins" };
    case "kubelet-alone":
      return onlyWaitedFor("is reported by the kubelet itself, with no device plugin");
    case "hand":
      if (draNames.has(name)) return onlyWaitedFor("was patched in by hand, and a DeviceClass serves it");
      if (!usual || minimum === 0) return onlyWaitedFor("was patched in by hand, but differs between nodes");
      return { ...stock, list: "advertise", amount: usual };
    case "unknown":
      return onlyWaitedFor("has no writer in managedFields");
    default:
      return onlyWaitedFor(`has ${plural(writers.length, "writer")} (${someOf(writers, 4)})`);
  }
}

function driverStock(name: string, members: readonly Member[], { now }: Surroundings): Stock {
  const readings = members.map((member): Reading => {
    const { node, slices } = member;
    const count = countDevices(slices, node, name);
    const hasDied = count === 0 && slices.some((each) => each.nodeName && each.driver === name);
    const abstains = !isUp(node) || hasDied || (count === 0 && isYoung(node, now));
    const shown = `at ${plural(count, "usable device")}`;
    return { ...member, capacity: count, allocatable: count, shown, abstains, hasDied };
  });
  const { minimum, doubts, shortfalls, holders } = judge(name, readings, true, now);
  return { list: "draDrivers", name, minimum, amount: minimum, doubts, shortfalls, holders };
}

/** The same resource or driver, as these nodes alone have it. */
export const stockAmong = ({ list, name }: Stock, members: readonly Member[], surroundings: Surroundings): Stock =>
  (list === "draDrivers" ? driverStock : resourceStock)(name, members, surroundings);

const QUALIFIED = new RegExp(QUALIFIED_PATTERN);

/** NFD's own domain is inside kubernetes.io, so its names are not extended ones. They can be waited for all the same. */
function resourcesOn(node: Node): string[] {
  const nfds = namesOwnedByNfd(node).filter((name) => QUALIFIED.test(name));
  return namesOn(node).filter((name) => node.capacity.has(name) && (isExtendedName(name) || nfds.includes(name)));
}

const MAX_RARE_NAMES = 3 * MAX_ENTRIES;

/**
 * Some plugins, as Akri's, make a name for each device. With an entry for each, every node would be judged by the names
 * of all the others, here and in the controller. So a domain with many rare names gets a pattern, and the rest are capped.
 */
function namesToDeclare(members: readonly Member[]) {
  const holdings = members.flatMap(({ node }) => resourcesOn(node).map((name) => ({ node, name })));
  const all = [...groupBy(holdings, ({ name }) => name)]
    .map(([name, holders]) => ({
      name,
      holders: holders.length,
      isPlugins: holders.every(({ node }) => (writerOn(node, name)?.kind ?? "kubelet") === "kubelet"),
    }))
    .sort((a, b) => b.holders - a.holders || compareText(a.name, b.name));
  const isRare = ({ holders }: (typeof all)[number]) => holders * 2 < members.length;
  const crowds = [
    ...groupBy(
      all.filter((each) => isRare(each) && each.isPlugins),
      ({ name }) => domainOf(name),
    ),
  ].filter(([, names]) => names.length > MAX_ENTRIES);
  const covered = new Set(crowds.flatMap(([, names]) => names));
  const rare = all.filter((each) => isRare(each) && !covered.has(each)).map(({ name }) => name);
  return {
    names: sortedSet([
      ...all.filter((each) => !isRare(each)).map(({ name }) => name),
      ...rare.slice(0, MAX_RARE_NAMES),
    ]),
    patterns: crowds.map(([domain, { length }]): Stock => {
      const doubt = `${length} resources in ${domain} are each on only a few nodes, so the pattern ${domain}* covers them`;
      return { list: "devicePlugins", name: `${domain}*`, minimum: 0, amount: 0, doubts: [doubt], shortfalls: [] };
    }),
    leftOut: rare.slice(MAX_RARE_NAMES),
  };
}

export interface Survey {
  readonly stock: readonly Stock[];
  /** The rare names that there was no room for. */
  readonly leftOut: readonly string[];
}

export function survey(members: readonly Member[], surroundings: Surroundings): Survey {
  const { names, patterns, leftOut } = namesToDeclare(members);
  const resources = names.map((name) => resourceStock(name, members, surroundings));
  // In a pool that is moving to DRA, the plugin's entry is met by either.
  const standsInForPlugin = (driver: string) =>
    names.some(
      (name) => serves(driver, name, surroundings.draNames) && members.some(({ node }) => node.capacity.get(name)),
    );
  const drivers = sortedSet(
    members.flatMap(({ slices }) => slices.flatMap((each) => (each.nodeName ? each.driver : []))),
  );
  const stock = [
    ...resources,
    ...patterns,
    ...drivers.filter((name) => !standsInForPlugin(name)).map((name) => driverStock(name, members, surroundings)),
  ];
  return { stock, leftOut };
}
