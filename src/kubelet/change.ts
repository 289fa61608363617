// What a new version or configuration of the kubelet makes of its node. The arithmetic is that of the kubelet's
// GetNodeAllocatableReservation, and of the MachineInfo setter of its node status.

import { own } from "../model/collections.ts";
import type { Node } from "../model/node.ts";
import { formatAmount } from "../model/quantity.ts";
import { faultsOf, type KubeletConfig, reservedOf, staleStateFiles, type Threshold } from "./config.ts";
import { rulesOf } from "./versions.ts";

type Thresholds = Readonly<Record<string, Threshold | undefined>>;

/** What is known of the kubelet's next start. What is not given stays as it is. */
export interface KubeletChange {
  readonly version?: string | undefined;
  readonly config?: KubeletConfig | undefined;
  /** What it runs with now. */
  readonly running?: KubeletConfig | undefined;
  /** How long the node is away at a boot. */
  readonly downtimeSeconds?: number | undefined;
}

/** Undefined if neither configuration is known. The shutdown may come under either. */
export function shutsDownGracefully({ config, running }: KubeletChange): boolean | undefined {
  const isGraceful = (each: KubeletConfig | undefined) =>
    each && (each.shutdownGracePeriod > 0 || each.shutdownGracePeriodByPodPriority.length > 0);
  return isGraceful(running) || (isGraceful(config) ?? isGraceful(running));
}

export interface Resize {
  readonly name: string;
  readonly from: number;
  readonly to: number;
}

const MI = 2 ** 20;
const DEFAULT_MAX_PODS = 110;

function thresholdsOf(node: Node, config: KubeletConfig, version: string): Thresholds {
  const defaults = {
    "memory.available": { amount: (own(node.labels, "kubernetes.io/os") === "windows" ? 500 : 100) * MI },
    "nodefs.available": { percent: 10 },
  };
  // Setting one threshold turns the others off, unless they are merged.
  const merges = config.mergeDefaultEvictionSettings && rulesOf(version).mergesEvictionDefaults;
  return merges ? { ...defaults, ...config.evictionHard } : (config.evictionHard ?? defaults);
}

function amountOf(threshold: Threshold | undefined, capacity: number): number {
  if (!threshold) return 0;
  if ("amount" in threshold) return threshold.amount;
  // The kubelet holds a percentage in 32 bits, so 10% of a large disk is some kilobytes more than a tenth.
  return Math.trunc(capacity * Math.fround(Math.fround(threshold.percent) / 100));
}

/** What the kubelet sets aside, for each resource that the node has and that can be reserved. */
function reservationsOf(node: Node, config: KubeletConfig, version = node.kubeletVersion): [string, number][] {
  const thresholds = thresholdsOf(node, config, version);
  const reserved = (name: string) => reservedOf(config, name);
  const withThreshold = (name: string, signal: string) =>
    reserved(name) + amountOf(thresholds[signal], node.capacity.get(name) ?? 0);
  return Object.entries({
    cpu: config.reservedSystemCPUs * 1000 || reserved("cpu"),
    memory: withThreshold("memory", "memory.available"),
    "ephemeral-storage": config.localStorageCapacityIsolation
      ? withThreshold("ephemeral-storage", "nodefs.available")
      : 0,
  }).filter(([name]) => node.capacity.has(name));
}

/** The allocatable values that the configuration changes. */
export function resizesOf(node: Node, { config, version }: KubeletChange): Resize[] {
  if (!config) return [];
  const capacity = (name: string) => node.capacity.get(name) ?? 0;
  const hugePages = [...node.capacity].reduce(
    (sum, [name, size]) => sum + (name.startsWith("hugepages-") ? size : 0),
    0,
  );
  const byCores = Math.floor(capacity("cpu") / 1000) * config.podsPerCore;
  const allocatable: [string, number][] = [
    ...reservationsOf(node, config, version).map(([name, reserved]): [string, number] => [
      name,
      Math.max(0, capacity(name) - reserved - (name === "memory" ? hugePages : 0)),
    ]),
    ["pods", Math.min(config.maxPods || DEFAULT_MAX_PODS, byCores || Infinity)],
  ];
  return allocatable
    .map(([name, to]) => ({ name, from: node.allocatable.get(name) ?? 0, to }))
    .filter(({ from, to }) => from !== to);
}

/** Why the kubelet would exit with its new configuration, if it would. A reimage takes its state files away. */
export function whyWontStart(
  node: Node,
  { config, running, version }: KubeletChange,
  isReimage: boolean,
): string | undefined {
  if (!config) return undefined;
  const overReserved = reservationsOf(node, config, version).flatMap(([name, reserved]) => {
    const capacity = node.capacity.get(name) ?? 0;
    return reserved > capacity
      ? `it would reserve ${formatAmount(name, reserved)} of ${name}, and the node has ${formatAmount(name, capacity)}`
      : [];
  });
  const faults = [
    ...faultsOf(config),
    ...overReserved,
    ...(running && !isReimage ? staleStateFiles(running, config) : []),
  ];
  return faults.length > 0 ? `the kubelet would not start: ${faults.join("; ")}` : undefined;
}

/**
 * The node as the changed kubelet judges it. A rise is left out: a flag that the file does not show may be what keeps the
 * value lower, and the kubelet may admit its pods before it has reported the new one.
 */
export function underChange(node: Node, change: KubeletChange): Node {
  if (!change.config && !change.version) return node;
  const lowered = resizesOf(node, change).map(({ name, from, to }) => [name, Math.min(from, to)] as const);
  return {
    ...node,
    kubeletVersion: change.version ?? node.kubeletVersion,
    allocatable: new Map([...node.allocatable, ...lowered]),
  };
}
