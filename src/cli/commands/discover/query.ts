// Policies for a fleet as it is, for `restock discover`. Applying them changes no value and no taint.

import { GROUP, isValid, KIND, type Policy, readPolicy, selects, VERSION } from "../../../api/policy.ts";
import { MAX_VALUES } from "../../../api/schema.ts";
import { MAX_ENTRIES } from "../../../api/schema-rules.ts";
import { byName, groupBy, own, sortedSet } from "../../../model/collections.ts";
import type { Slice } from "../../../model/dra.ts";
import { covers, isExtendedName, isNativeName, isPattern } from "../../../model/names.ts";
import { isDown, isUp, type Node, namesOn } from "../../../model/node.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeRequirement, type Requirement } from "../../../model/selector.ts";
import { clip, namesOf, plural, someOf } from "../../../model/text.ts";
import type { DaemonSet } from "../../../model/workload.ts";
import { claimsOn, contextOf, planValues, showChange } from "../../../plan/index.ts";
import type { Document } from "../../documents.ts";
import { inputsFor } from "../../fleet.ts";
import { isLateLabel } from "../../late-labels.ts";
import { type PluginFinder, pluginFinder } from "./query-daemon-sets.ts";
import { groupsOf } from "./query-groups.ts";
import { HOSTNAME, type Scope, scopesOf } from "./query-scopes.ts";
import { degraded, type Member, type Shortfall, type Stock, type Surroundings } from "./query-survey.ts";

export interface Fleet extends Surroundings {
  readonly nodes: readonly Node[];
  readonly slices: readonly Slice[];
  readonly daemonSets?: readonly DaemonSet[] | undefined;
  /** Those that are there already. */
  readonly policies: readonly Policy[];
  /** The label that names a node's pool, in place of the usual ones. */
  readonly by?: string | undefined;
  /** What the nodes were chosen by. No policy reaches beyond it. */
  readonly within?: readonly Requirement[];
}

export interface Discovery {
  readonly documents: readonly Document[];
  /** Each is among the documents' comments too, if there is a document. */
  readonly doubts: readonly string[];
}

const OS = "kubernetes.io/os";

/** A policy before it has a name of its own. */
interface Proposal {
  readonly title: string;
  readonly purpose: string;
  readonly selector: readonly Requirement[];
  readonly stock: readonly Stock[];
}

/** One line for each thing that is said, with all the nodes that it is said of. */
const linesOf = (remarks: readonly Shortfall[]): string[] =>
  [...groupBy(remarks, ({ why }) => why)].map(
    ([why, same]) =>
      `${namesOf(
        same.map(({ node }) => node),
        Infinity,
      )}: ${why}`,
  );

function entryOf({ list, name, amount, daemonSet }: Stock) {
  const value = amount < 2 ** 20 || list === "draDrivers" ? amount : formatAmount(name, amount);
  if (list === "devicePlugins" && daemonSet) return { name, minimum: value, daemonSet };
  return list === "advertise" ? { name, quantity: value } : { name, minimum: value };
}

function manifestOf(name: string, selector: readonly Requirement[], stock: readonly Stock[]) {
  const isEquality = (each: Requirement) =>
    each.operator === "In" && each.values?.length === 1 && selector.find(({ key }) => key === each.key) === each;
  const labels = selector.filter(isEquality).map(({ key, values = [] }) => [key, values[0]]);
  const expressions = selector.filter((each) => !isEquality(each));
  const lists = [...groupBy(stock, ({ list }) => list)].map(([list, entries]) => [list, entries.map(entryOf)]);
  return {
    apiVersion: `${GROUP}/${VERSION}`,
    kind: KIND,
    metadata: { name },
    spec: {
      nodeSelector: {
        ...(labels.length > 0 && { matchLabels: Object.fromEntries(labels) }),
        ...(expressions.length > 0 && { matchExpressions: expressions }),
      },
      ...Object.fromEntries(lists),
    },
  };
}

function inChunks(stock: readonly Stock[]): Stock[][] {
  const lists = [...groupBy(stock, ({ list }) => list).values()];
  const count = Math.max(1, ...lists.map(({ length }) => Math.ceil(length / MAX_ENTRIES)));
  return Array.from({ length: count }, (_, index) =>
    lists.flatMap((entries) => entries.slice(index * MAX_ENTRIES, (index + 1) * MAX_ENTRIES)),
  );
}

/** What the controller's own planner would write to the node, were it not paused. */
function changesOn({ node, slices }: Member, policies: readonly Policy[], stock: readonly Stock[], fleet: Fleet) {
  const names = stock.map(({ name }) => name);
  const statuses = new Map(policies.map(({ name }) => [name, { confirmedPlugins: names }]));
  const input = inputsFor({ ...fleet, slices, policies, statuses })(node);
  return planValues(contextOf({ ...input, hasUnseenPolicies: true })).changes.filter(({ declared }) =>
    names.includes(declared),
  );
}

/** `waitFor` takes no pattern, and one that asks for nothing is not missed there. */
function onlyWaitedFor(stock: Stock): Stock[] {
  if (isPattern(stock.name)) return [];
  return [stock.list === "draDrivers" ? stock : { ...stock, list: "waitFor", amount: stock.minimum }];
}

/** Finds the policies that already have a name on this node: by their spec, or by the node's record if they were not read. */
function holdersOn(node: Node, policies: readonly Policy[]): (stock: Stock) => string[] {
  const selecting = policies.filter(isValid).filter((policy) => selects(policy, node));
  const claims = claimsOn(node);
  return ({ list, name }) => {
    const declaring = selecting.filter(({ spec }) => {
      const { advertise = [], devicePlugins = [], waitFor = [], draDrivers = [] } = spec;
      const declared =
        list === "draDrivers"
          ? [...draDrivers.map((each) => each.name), ...devicePlugins.flatMap(({ draDriver }) => draDriver ?? [])]
          : [...advertise, ...devicePlugins, ...waitFor].map((each) => each.name);
      return declared.some((each) => each === name || covers(each, name));
    });
    const recorded = claims.filter(
      ({ advertised, plugins }) =>
        advertised.some((each) => each.name === name) || plugins.some((each) => covers(name, each)),
    );
    return [...declaring.map((each) => each.name), ...recorded.map(({ policy }) => policy)];
  };
}

/** The stock that no policy has yet. */
function unclaimed({ members, stock }: Scope, policies: readonly Policy[], doubts: string[]): Stock[] {
  const nodes = members.map(({ node }) => ({ node, holdersOf: holdersOn(node, policies) }));
  return stock.filter((each) => {
    const claims = nodes.map(({ node, holdersOf }) => ({ node, holders: holdersOf(each) }));
    const holders = sortedSet(claims.flatMap((claim) => claim.holders));
    if (holders.length === 0) return true;
    const missed = claims.filter((claim) => claim.holders.length === 0).map(({ node }) => node);
    const gap = missed.length > 0 ? `, though not on ${namesOf(missed)}` : "";
    doubts.push(`${each.name} is left out, since it is already in the policy ${someOf(holders, 3)}${gap}`);
    return false;
  });
}

/** What is odd about the nodes themselves. */
const oddsOf = (members: readonly Member[], now: number): Shortfall[] =>
  members.flatMap(({ node, missingGpus }) => [
    ...(isUp(node) ? [] : [{ node, why: isDown(node) ? "down" : "not Ready" }]),
    ...(isUp(node) && missingGpus ? [degraded(node, now, missingGpus)] : []),
    ...[...node.capacity.keys()]
      .filter((name) => !isNativeName(name) && !isExtendedName(name))
      .map((name) => ({
        node,
        why: `"${clip(name, 80)}" is left out, since it is not a resource name that a pod could request`,
      })),
  ]);

function purposeOf({ kind, members }: Scope): string {
  const nodes = members.map(({ node }) => node);
  const which = `${plural(nodes.length, "node")}: ${namesOf(nodes)}.`;
  if (kind === "pool") return `For ${which}`;
  if (kind === "hosts") return `For devices that only some nodes of their pool have. It selects ${which}`;
  return `Protects the pods on a recreated Node until the labels of its type arrive. It selects ${which}`;
}

function proposalsFor(
  group: Scope,
  selector: readonly Requirement[],
  fleet: Fleet,
  pluginOf: PluginFinder,
): { proposals: Proposal[]; doubts: string[] } {
  const { kind, members } = group;
  const doubts = linesOf([
    ...(kind === "pool" ? oddsOf(members, fleet.now) : []),
    ...group.stock.flatMap(({ shortfalls }) => shortfalls),
  ]);
  const nodes = members.map(({ node }) => node);
  const stock = unclaimed(group, fleet.policies, doubts).map((each) =>
    each.list === "devicePlugins" ? { ...each, daemonSet: pluginOf(each.name, nodes) } : each,
  );
  doubts.push(...stock.flatMap((each) => each.doubts));
  if (group.leftOut.length > 0)
    doubts.push(`too many resources are each on only a few nodes, so these are left out: ${someOf(group.leftOut, 5)}`);
  if (stock.length === 0) return { proposals: [], doubts };

  const { title } = group;
  const purpose = purposeOf(group);
  // A name with a space is no real policy's, so that no record on a node is taken for this one's.
  const drafts = inChunks(stock).map((chunk, index) => readPolicy(manifestOf(`draft ${index}`, selector, chunk)));
  const changes = members.flatMap((member) =>
    changesOn(member, drafts, stock, fleet).map((change) => ({ node: member.node, change })),
  );
  if (changes.length === 0) return { proposals: [{ title, purpose, selector, stock }], doubts };

  const said = (outcome: string) =>
    linesOf(
      changes.map(({ node, change }) => {
        const { from, to } = showChange(change);
        return { node, why: `${change.resource} would go from ${from} to ${to}, so ${outcome}` };
      }),
    );
  const hostnames = sortedSet(changes.map(({ node }) => own(node.labels, HOSTNAME) ?? ""));
  const changed = new Set(changes.map(({ change }) => change.declared));
  const harmless = stock.flatMap((each) => (changed.has(each.name) ? onlyWaitedFor(each) : each));
  if (hostnames.includes("") || hostnames.length > MAX_VALUES)
    return {
      proposals: [{ title, purpose, selector, stock: harmless }],
      doubts: [...doubts, ...said(`it is under waitFor; these nodes cannot be selected separately by ${HOSTNAME}`)],
    };
  const byHostname = (operator: string) => [...selector, { key: HOSTNAME, operator, values: hostnames }];
  return {
    proposals: [
      { title, purpose, selector: byHostname("NotIn"), stock },
      {
        title: `${title}-set-aside`,
        purpose: `For the nodes that the policy above would change. To allow that, remove that policy's ${HOSTNAME} requirement and delete this policy.`,
        selector: byHostname("In"),
        stock: harmless,
      },
    ],
    doubts: [...doubts, ...said("the node is in the set-aside policy, which only waits for that resource")],
  };
}

/** Makes a valid name of any text, and never the same one twice. */
function namer(taken: Set<string>): (title: string) => string {
  return (title) => {
    const words = title.toLowerCase().match(/[a-z0-9]+/g) ?? ["pool"];
    const base = words.join("-").slice(0, 200).replace(/-$/, "");
    let name = base;
    for (let count = 2; taken.has(name); count++) name = `${base}-${count}`;
    taken.add(name);
    return name;
  };
}

const HEADER = [
  "Policies for your nodes as they are. See what they would do with: restock plan -f FILE",
  "None has a gate. Add `gate: {}` once the pool's plugins, drivers and network plugin tolerate its taint.",
];

const ROLLOUT =
  "A change to a value under advertise reaches all nodes at once. To spread it over ten minutes, add `rolloutSeconds: 600`.";

export function discover(fleet: Fleet): Discovery {
  const { slices, policies, by, within = [] } = fleet;
  const nodes = fleet.nodes.toSorted(byName);
  if (by !== undefined && nodes.every(({ labels }) => own(labels, by) === undefined))
    throw new Error(`no node has the label ${by}`);
  const recorded = nodes.map((node) => claimsOn(node).map(({ policy }) => policy));
  const nameFor = namer(new Set([...policies.map(({ name }) => name), ...recorded.flat()]));
  // A selector may not be empty. Every kubelet sets the first label, and nothing sets the second.
  const everyNode = nodes.every(({ labels }) => own(labels, OS) !== undefined)
    ? { key: OS, operator: "Exists" }
    : { key: "restock.dev/unselected", operator: "DoesNotExist" };
  const bounded = (selector: readonly Requirement[]) => {
    const all = [...new Map([...within, ...selector].map((each) => [describeRequirement(each), each])).values()];
    return all.length > 0 ? all : [everyNode];
  };

  const general: string[] = [];
  const unattributed = nodes.filter((node) => !node.kubeletWrote && namesOn(node).some(isExtendedName));
  if (unattributed.length > 0)
    general.push(
      `${namesOf(unattributed)}: no managedFields show who writes what. kubectl leaves them out unless asked: kubectl get nodes -o json --show-managed-fields`,
    );

  for (const { key } of within.filter(({ key }) => isLateLabel(key)))
    general.push(`every policy selects on ${key}, which a recreated Node gets too late for its pods to be protected`);

  const pluginOf = pluginFinder(nodes, fleet.daemonSets);
  const documents: Document[] = [];
  const remarks: { where: string; doubt: string; isPrinted: boolean }[] = [];
  for (const group of scopesOf(groupsOf(nodes, slices, by, fleet), fleet)) {
    const selector = bounded(group.selector);
    const { proposals, doubts } = proposalsFor(group, selector, fleet, pluginOf);
    const made = proposals.flatMap(({ title, purpose, selector, stock }) =>
      inChunks(stock).map((chunk) => ({
        comments: [purpose, ...(chunk.some(({ list }) => list === "advertise") ? [ROLLOUT] : [])],
        body: manifestOf(nameFor(title), selector, chunk),
      })),
    );
    const error = made.map(({ body }) => readPolicy(body)).find((policy) => policy.kind === "broken")?.error;
    if (error) doubts.push(`no valid policy can describe these nodes: ${error}`);
    else {
      made[0]?.comments.push(...doubts);
      documents.push(...made);
    }
    const where = selector.map(describeRequirement).join(",");
    remarks.push(...doubts.map((doubt) => ({ where, doubt, isPrinted: !error && made.length > 0 })));
  }
  // What holds for many pools is said once, so that it does not bury the odd nodes.
  const merged = (some: typeof remarks) =>
    [...groupBy(some, ({ doubt }) => doubt)].map(
      ([doubt, same]) =>
        `[${someOf(
          same.map(({ where }) => where),
          2,
          "; ",
        )}] ${doubt}`,
    );
  const header = [...HEADER, ...general, ...merged(remarks.filter(({ isPrinted }) => !isPrinted)), ""];

  const isSelected = (node: Node, index: number) =>
    recorded[index]?.length || policies.some((policy) => selects(policy, node));
  if (!nodes.every(isSelected))
    documents.push({
      comments: [
        "For every node, including future pools. It declares nothing, and only warns of pods that a kubelet restart would kill.",
      ],
      body: manifestOf(nameFor("all-nodes"), bounded([]), []),
    });
  return {
    documents: documents.map((each, index) =>
      index === 0 ? { ...each, comments: [...header, ...each.comments] } : each,
    ),
    doubts: [...general, ...merged(remarks)],
  };
}
