// Compares each node's devices with those of the nodes like it, for `restock discover`.

import { groupBy, own, sortedSet } from "../../../model/collections.ts";
import { domainOf } from "../../../model/names.ts";
import { isUp, type Node } from "../../../model/node.ts";
import { formatAmount } from "../../../model/quantity.ts";
import { showValue, valueOn } from "../../../plan/index.ts";
import { INSTANCE_TYPE } from "../../late-labels.ts";

export interface Member {
  readonly node: Node;
  /** The resources that its kubelet reports for a plugin. */
  readonly devices: readonly string[];
  /** It has DRA devices, which may stand for those. */
  readonly usesDra: boolean;
}

/** These tell nodes apart that are meant to differ. `nvidia.com/gpu.count` does not, since it falls with a lost card. */
const LAYOUT_LABELS = ["gpu.product", "mig.config", "device-plugin.config", "gpu.replicas"].map(
  (name) => `nvidia.com/${name}`,
);

/** These hold a number of cards, or say that there is one. */
const GPU_LABELS = [
  "karpenter.k8s.aws/instance-gpu-count",
  "eks.amazonaws.com/instance-gpu-count",
  "karpenter.azure.com/sku-gpu-count",
  "nvidia.com/gpu.count",
  "cloud.google.com/gke-accelerator",
  "kubernetes.azure.com/accelerator",
  "nvidia.com/gpu.present",
];

/** k3s and RKE2 put their own name there, on any machine. */
export function instanceTypeOf({ labels }: Node): string | undefined {
  const type = own(labels, INSTANCE_TYPE);
  return type === "k3s" || type === "rke2" ? undefined : type;
}

const layoutOf = ({ labels }: Node): string => LAYOUT_LABELS.map((key) => own(labels, key) ?? "").join("");

const countOn = ({ node }: Member, name: string): number => node.capacity.get(name) ?? 0;

/**
 * Each device's count on more than half of the running nodes that have any. A name is left out if a node may be meant
 * to differ: it has more, or another layout, or DRA, or other names of that vendor's.
 */
export function usualCounts(members: readonly Member[]): Map<string, number> {
  const voters = members.filter(({ node, devices }) => isUp(node) && devices.length > 0);
  const holdings = voters.flatMap((member) => member.devices.map((name) => ({ name, count: countOn(member, name) })));
  const common = [...groupBy(holdings, ({ name, count }) => `${name} ${count}`).values()].flatMap((same) =>
    same.length * 2 > voters.length ? same.slice(0, 1) : [],
  );
  const names = new Set(common.map(({ name }) => name));
  const isMixed = new Set(voters.map(({ node }) => layoutOf(node)).filter(Boolean)).size > 1;
  const mayDiffer = (member: Member, name: string, count: number) =>
    countOn(member, name) > count ||
    (countOn(member, name) < count &&
      (isMixed ||
        member.usesDra ||
        member.devices.some((each) => !names.has(each) && domainOf(each) === domainOf(name))));
  return new Map(
    common
      .filter(({ name, count }) => !members.some((member) => mayDiffer(member, name, count)))
      .map(({ name, count }) => [name, count]),
  );
}

/** Splitting or sharing a card only ever makes more devices of it. MIG profiles and Gaudi cards have no "gpu" in their name. */
function missingGpus({ node, usesDra }: Member): string[] {
  const reported = [...node.capacity].reduce(
    (sum, [name, count]) => sum + (/gpu|^(nvidia\.com|habana\.ai)\//i.test(name) ? count : 0),
    0,
  );
  const cardsOf = (value = "") => (/^(nvidia|true$)/.test(value) ? 1 : Number(value));
  const key = GPU_LABELS.find((each) => !usesDra && reported < cardsOf(own(node.labels, each)));
  if (key === undefined) return [];
  return [`it has the label ${key}=${own(node.labels, key)}, but reports ${reported ? `only ${reported}` : "no GPU"}`];
}

function oddsOf(member: Member, usual: ReadonlyMap<string, number>): string[] {
  const { node, devices } = member;
  const shown = (name: string) => `${name} is ${showValue(name, valueOn(node, name))}`;
  const odds = sortedSet([...devices, ...usual.keys()]).flatMap((name) => {
    const { capacity = 0, allocatable = 0 } = valueOn(node, name);
    const count = usual.get(name) ?? 0;
    if (capacity < count) return `${shown(name)}, where nodes like it have ${formatAmount(name, count)}`;
    return allocatable < capacity ? `${shown(name)}, so some are unhealthy` : [];
  });
  return odds.length > 0 ? odds : missingGpus(member);
}

/** What is odd about each running node. Nodes are alike if their labels say what they are, and their cores agree. */
export function oddNodes(members: readonly Member[]): { node: Node; why: string }[] {
  const modelOf = ({ node }: Member) =>
    instanceTypeOf(node) || layoutOf(node)
      ? `${instanceTypeOf(node)} ${layoutOf(node)} ${node.capacity.get("cpu")}`
      : node;
  return [...groupBy(members, modelOf).values()].flatMap((alike) => {
    const usual = usualCounts(alike);
    return alike.flatMap((member) =>
      (isUp(member.node) ? oddsOf(member, usual) : []).map((why) => ({ ...member, why })),
    );
  });
}
