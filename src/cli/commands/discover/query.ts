// Policies for a fleet as it is, for `restock discover`: `all-plugins`, and one more for each thing that it cannot say.

import { GROUP, isValid, KIND, parsePolicy, VERSION } from "../../../api/policy.ts";
import { MAX_VALUES } from "../../../api/schema.ts";
import { MAX_ENTRIES } from "../../../api/schema-rules.ts";
import { byName, groupBy, own, sortedSet } from "../../../model/collections.ts";
import { EVERY_PLUGIN, isExtendedName } from "../../../model/names.ts";
import { isUp, type Node, namesOn } from "../../../model/node.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeRequirement, matchesAll, type Requirement } from "../../../model/selector.ts";
import { namesOf, plural } from "../../../model/text.ts";
import { type Context, claimsOn, contextOf, hasGivenMinimum, isReportedByKubelet } from "../../../plan/index.ts";
import type { Document } from "../../documents.ts";
import type { Fleet } from "../../fleet.ts";
import { INSTANCE_TYPE, isLateLabel } from "../../late-labels.ts";
import { instanceTypeOf, type Member, oddNodes, usualCounts } from "./query-devices.ts";

/** The first of these that a node has names its pool. Its kubelet registers with it. */
const POOL_LABELS = [
  "karpenter.sh/nodepool",
  "eks.amazonaws.com/nodegroup",
  "alpha.eksctl.io/nodegroup-name",
  "cloud.google.com/gke-nodepool",
  "kubernetes.azure.com/agentpool",
  "agentpool",
  "doks.digitalocean.com/node-pool",
  "kops.k8s.io/instancegroup",
  "worker.gardener.cloud/pool",
  "pool",
  "nodepool",
  "node-pool",
];
const HOSTNAME = "kubernetes.io/hostname";

type Seen = Member & { readonly context: Context };

/** A policy before it has a name of its own. */
interface Proposal {
  readonly title: string;
  readonly purpose: string;
  readonly selector: readonly Requirement[];
  readonly list: "advertise" | "devicePlugins";
  readonly entries: readonly object[];
}

const among = (key: string, ...values: string[]): Requirement => ({ key, operator: "In", values });

const amountOf = (name: string, count: number) => (count < 2 ** 20 ? count : formatAmount(name, count));

const inChunks = <T>(items: readonly T[], size: number): T[][] =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, index) => items.slice(index * size, (index + 1) * size));

/** What restock wrote, and a cleanup has left, is as good as patched in by hand. */
const handPatchedOn = ({ node, context: { ownership } }: Seen): [name: string, count: number][] =>
  [...node.capacity].filter(
    ([name, count]) =>
      count > 0 &&
      isExtendedName(name) &&
      /^(kubectl|curl$|restock$)/.test(own(node.othersWrote, name) ?? "") &&
      !ownership.holderOf(name) &&
      !ownership.waitedFor.has(name),
  );

/** The nodes that each pool's label selects, and each instance type within a pool. */
function poolsOf(all: readonly Seen[], keys: readonly string[]) {
  const isIn = (key: string) => (each: Seen) => own(each.node.labels, key) !== undefined;
  return keys.flatMap((key, index) =>
    [...groupBy(all.filter(isIn(key)), ({ node }) => own(node.labels, key) ?? "")]
      .filter(([, members]) => !keys.slice(0, index).some((earlier) => members.some(isIn(earlier))))
      .flatMap(([pool, members]) => [
        { title: pool, selector: [among(key, pool)], members, isOneType: false },
        ...[...groupBy(members, ({ node }) => instanceTypeOf(node))].flatMap(([type, members]) =>
          type === undefined
            ? []
            : {
                title: `${pool}-${type}`,
                selector: [among(key, pool), among(INSTANCE_TYPE, type)],
                members,
                isOneType: true,
              },
        ),
      ]),
  );
}

type Pool = ReturnType<typeof poolsOf>[number];

/** A value goes to a whole pool only if all its nodes have it. Any other node is selected by its name. */
function advertising(all: readonly Seen[], pools: readonly Pool[], doubts: string[]): Proposal[] {
  const unplaced = new Map(all.map((each) => [each, new Map(handPatchedOn(each))]));
  const proposal = (
    title: string,
    selector: Requirement[],
    nodes: readonly Seen[],
    values: [string, number][],
  ): Proposal => ({
    title,
    purpose: `Restores what was patched by hand into ${plural(nodes.length, "node")}.`,
    selector,
    list: "advertise",
    entries: values.map(([name, count]) => ({ name, quantity: amountOf(name, count) })),
  });
  const ofPools = pools.map(({ title, selector, members }) => {
    const values = members.map((each) => unplaced.get(each) ?? new Map<string, number>());
    const shared = [...(values[0] ?? [])].filter(([name, count]) => values.every((each) => each.get(name) === count));
    for (const each of values) for (const [name] of shared) each.delete(name);
    return proposal(title, selector, members, shared);
  });
  const left = [...unplaced].filter(([, values]) => values.size > 0);
  const hostnameOf = ({ node }: Seen) => own(node.labels, HOSTNAME);
  const nameless = left.filter(([each]) => !hostnameOf(each)).map(([{ node }]) => node);
  if (nameless.length > 0)
    doubts.push(
      `${namesOf(nameless)}: hand-patched values are left out, since there is no label ${HOSTNAME} to select`,
    );
  const ofHosts = [
    ...groupBy(
      left.filter(([each]) => hostnameOf(each)),
      ([, values]) => [...values].join(),
    ).values(),
  ].flatMap((same) =>
    inChunks(same, MAX_VALUES).map((chunk) => {
      const [nodes, values] = [chunk.map(([each]) => each), [...(chunk[0]?.[1] ?? [])]];
      const title = values.map(([name, count]) => `${name.split("/")[1]}-${formatAmount(name, count)}`).join("-");
      return proposal(
        title,
        [among(HOSTNAME, ...sortedSet(nodes.flatMap((each) => hostnameOf(each) ?? [])))],
        nodes,
        values,
      );
    }),
  );
  return [...ofPools, ...ofHosts];
}

/** A new node has no past to learn from, so it is held to what the others of its type have. */
function forNewNodes({ title, selector, members }: Pool): Proposal {
  const isGiven = (name: string) =>
    members.some(({ context }) => hasGivenMinimum(name, context.ownership.plugins.get(name) ?? []));
  const isAnothers = (name: string) =>
    members.some(({ node, devices }) => node.capacity.get(name) && !devices.includes(name));
  return {
    title,
    purpose: "Holds new nodes of this type to the count that most have now.",
    selector,
    list: "devicePlugins",
    entries: [...usualCounts(members)]
      .filter(([name]) => !isGiven(name) && !isAnothers(name))
      .map(([name, count]) => ({ name, minimum: amountOf(name, count) })),
  };
}

function manifestOf(name: string, selector: readonly Requirement[], lists: object) {
  const isEquality = (each: Requirement) =>
    each.operator === "In" && each.values?.length === 1 && selector.find(({ key }) => key === each.key) === each;
  const labels = selector.filter(isEquality).map(({ key, values = [] }) => [key, values[0]]);
  const expressions = selector.filter((each) => !isEquality(each));
  const nodeSelector = {
    ...(labels.length > 0 && { matchLabels: Object.fromEntries(labels) }),
    ...(expressions.length > 0 && { matchExpressions: expressions }),
  };
  return { apiVersion: `${GROUP}/${VERSION}`, kind: KIND, metadata: { name }, spec: { nodeSelector, ...lists } };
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

function doubtsAbout(all: readonly Seen[], within: readonly Requirement[]): string[] {
  const nodes = all.map(({ node }) => node);
  const unattributed = nodes.filter((node) => !node.kubeletWrote && namesOn(node).some(isExtendedName));
  const odd = [
    ...oddNodes(all),
    ...nodes.filter((node) => !isUp(node)).map((node) => ({ node, why: "not Ready, so its devices were not judged" })),
    ...unattributed.map((node) => ({
      node,
      why: "no managedFields show who wrote what; use kubectl's --show-managed-fields",
    })),
  ];
  return [
    ...[...groupBy(odd, ({ why }) => why)].map(
      ([why, same]) =>
        `${namesOf(
          same.map(({ node }) => node),
          20,
        )}: ${why}`,
    ),
    ...within
      .filter(({ key }) => isLateLabel(key))
      .map(({ key }) => `every policy selects on ${key}, which a recreated Node gets too late to protect its pods`),
  ];
}

/** `within` is what the nodes were chosen by, and no policy reaches beyond it. `by` is the label that names a pool. */
export function discover({ nodes, policies, inputOf }: Fleet, within: readonly Requirement[] = [], by?: string) {
  if (by !== undefined && nodes.every(({ labels }) => own(labels, by) === undefined))
    throw new Error(`no node has the label ${by}`);
  const all = nodes.toSorted(byName).map((node): Seen => {
    const context = contextOf(inputOf(node));
    const { slices } = context.devices;
    const devices = (node.kubeletWrote ?? []).filter(
      (name) => namesOn(node).includes(name) && isExtendedName(name) && isReportedByKubelet(context, name),
    );
    return { node, context, devices, usesDra: typeof slices !== "string" && slices.some(({ nodeName }) => nodeName) };
  });
  const doubts = doubtsAbout(all, within);
  const pools = poolsOf(all, by === undefined ? POOL_LABELS : [by]);

  const linux = [among("kubernetes.io/os", "linux")];
  const wide = policies
    .filter(isValid)
    .filter(({ spec }) => spec.devicePlugins?.some(({ name }) => name === EVERY_PLUGIN));
  const hasEveryPlugin = (node: Node) =>
    wide.some(({ selector }) => matchesAll(selector, node.labels)) ||
    claimsOn(node).some(({ resources }) => resources?.some(({ name }) => name === EVERY_PLUGIN));
  const linuxNodes = nodes.filter(({ labels }) => matchesAll(linux, labels));
  const proposals: Proposal[] = [
    {
      title: "all-plugins",
      purpose: "Protects every device plugin's resources, and holds each node to what it had before its boot.",
      selector: linux,
      list: "devicePlugins",
      entries: linuxNodes.length > 0 && linuxNodes.every(hasEveryPlugin) ? [] : [{ name: EVERY_PLUGIN }],
    },
    ...advertising(all, pools, doubts),
    ...pools.filter(({ isOneType }) => isOneType).map(forNewNodes),
  ];

  const recorded = nodes.flatMap(claimsOn).map(({ policy }) => policy);
  const nameFor = namer(new Set([...policies.map(({ name }) => name), ...recorded]));
  const documents = proposals.flatMap(({ title, purpose, selector, list, entries }) =>
    inChunks(entries, MAX_ENTRIES).flatMap((chunk): Document[] => {
      const bounded = new Map([...within, ...selector].map((each) => [describeRequirement(each), each]));
      const body = manifestOf(nameFor(title), [...bounded.values()], { [list]: chunk });
      const policy = parsePolicy(body);
      if (policy.kind === "valid") return [{ comments: [purpose], body }];
      doubts.push(`the policy ${policy.name} is left out, since it is not valid: ${policy.error}`);
      return [];
    }),
  );
  return {
    documents: documents.map((each, index) => (index ? each : { ...each, comments: [...doubts, ...each.comments] })),
    doubts,
  };
}
