// Why no node takes a pod that requests extended resources. Only those resources, selectors and taints are judged.

import { unmetPlacement } from "../../../kubelet/placement.ts";
import { groupBy } from "../../../model/collections.ts";
import { covers, isExtendedName } from "../../../model/names.ts";
import { isDown } from "../../../model/node.ts";
import { type Pod, podId } from "../../../model/pod.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { describeRequirement } from "../../../model/selector.ts";
import { describeTaint, isGateTaint, untoleratedTaints } from "../../../model/taint.ts";
import { someOf } from "../../../model/text.ts";
import { hasDraDevices } from "../../../plan/index.ts";
import type { NodeInput } from "../../fleet.ts";
import { type NodeStatus, status } from "./query.ts";

/** In the order in which they are shown: a node that has room, and then what needs a repair. */
const OBSTACLES = [
  "OtherCause",
  "ResourceMissing",
  "GateClosed",
  "NodeDown",
  "InUse",
  "TooFew",
  "Tainted",
  "NotSelected",
  "NoNodeHasIt",
] as const;

interface Obstacle {
  readonly reason: (typeof OBSTACLES)[number];
  readonly resource: string | null;
  readonly message: string;
}

export const extendedRequestsOf = ({ requests }: Pod): [name: string, amount: number][] =>
  [...requests].filter(([name, amount]) => isExtendedName(name) && amount > 0);

const rowsFor = ({ resources }: NodeStatus, name: string) => resources.filter((row) => covers(row.name, name));

/** The node has the name, has had it, or is declared to. */
const offers = (input: NodeInput, found: NodeStatus, name: string): boolean =>
  input.node.capacity.has(name) ||
  hasDraDevices(input, name) ||
  rowsFor(found, name).some((row) => row.name === name || row.missing);

function shortageOf(input: NodeInput, found: NodeStatus, resource: string, wanted: number): Obstacle[] {
  const allocatable = input.node.allocatable.get(resource) ?? 0;
  // Which of DRA's devices are taken is not read.
  if (allocatable === 0 && hasDraDevices(input, resource)) return [];
  const holders = input.pods.items.filter(({ stage, requests }) => stage !== "finished" && requests.get(resource));
  const taken = holders.reduce((sum, { requests }) => sum + (requests.get(resource) ?? 0), 0);
  if (allocatable - taken >= wanted) return [];
  const lack = rowsFor(found, resource).find(({ missing }) => missing)?.message;
  if (lack) return [{ reason: "ResourceMissing", resource, message: lack }];
  const has = `${resource}: ${formatAmount(resource, allocatable)} allocatable`;
  if (allocatable < wanted)
    return [{ reason: "TooFew", resource, message: `${has}, and the pod requests ${formatAmount(resource, wanted)}` }];
  const message = `${has}, of which ${formatAmount(resource, taken)} in use by ${someOf(holders.map(podId), 3)}`;
  return [{ reason: "InUse", resource, message }];
}

/** The first thing that keeps the pod off a node that offers all its names. A gate is often only a shortage's effect. */
function obstacleOn(input: NodeInput, found: NodeStatus, pod: Pod): Obstacle {
  const { node } = input;
  const obstacle = (reason: Obstacle["reason"], message: string) => ({ reason, resource: null, message });
  const unmet = unmetPlacement(pod, node)?.map(({ requirement }) => describeRequirement(requirement));
  if (unmet) return obstacle("NotSelected", `the pod requires ${someOf(unmet, 3) || "an affinity that no node meets"}`);
  if (isDown(node)) return obstacle("NodeDown", "the node is down");
  const [shortage] = extendedRequestsOf(pod).flatMap(([name, amount]) => shortageOf(input, found, name, amount));
  if (shortage) return shortage;
  const taints = untoleratedTaints(pod.tolerations, node.taints);
  const gate = taints.find(isGateTaint);
  if (gate) {
    const awaited = found.resources.flatMap(({ missing, message }) => (missing && message) || []);
    return obstacle("GateClosed", [`the gate ${gate.key} is closed`, ...awaited.slice(0, 1)].join(", waiting for "));
  }
  return taints.length > 0
    ? obstacle("Tainted", `the pod does not tolerate the taint ${someOf(taints.map(describeTaint), 3)}`)
    : obstacle("OtherCause", "restock sees no extended resource, selector or taint that keeps the pod off");
}

/** One finding for each thing that is said, with all the nodes that it is said of. */
export function whyPending(pod: Pod, inputs: readonly NodeInput[]): (Obstacle & { readonly nodes: string[] })[] {
  const names = extendedRequestsOf(pod).map(([name]) => name);
  const nowhere = (resource: string | null, message: string) =>
    ({ reason: "NoNodeHasIt", resource, message, nodes: [] }) satisfies Obstacle & { nodes: string[] };
  const nodes = inputs.map((input) => ({ input, found: status(input) }));
  const unknown = names.filter((name) => !nodes.some(({ input, found }) => offers(input, found, name)));
  if (unknown.length > 0)
    return unknown.map((name) =>
      nowhere(name, `no node has ${name}, and no policy in effect declares it for any node`),
    );
  const candidates = nodes.filter(({ input, found }) => names.every((name) => offers(input, found, name)));
  if (candidates.length === 0) return [nowhere(null, `no single node has all of ${names.join(", ")}`)];
  const judged = candidates.map(({ input, found }) => ({ node: found.name, obstacle: obstacleOn(input, found, pod) }));
  return [...groupBy(judged, ({ obstacle }) => obstacle.message).values()]
    .flatMap((same) => same.slice(0, 1).map(({ obstacle }) => ({ ...obstacle, nodes: same.map(({ node }) => node) })))
    .sort((a, b) => OBSTACLES.indexOf(a.reason) - OBSTACLES.indexOf(b.reason));
}
