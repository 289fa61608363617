// The settings of a kubelet that bear on its pods, and the values for which it refuses to start. The rules are those of
// `pkg/kubelet/apis/config/validation` and of the managers in `pkg/kubelet/cm`, as far as the file alone decides them.
import * as z from "zod";
import { parseAmount, parseNano } from "../model/quantity.ts";

/** A hard eviction threshold. One that is turned off is an amount of 0. */
export type Threshold = { readonly amount: number } | { readonly percent: number };

/** Text that `parse` reads. */
const parsed = <T>(parse: (text: string) => T | undefined, expected: string) =>
  z.string().transform((text, context) => {
    const value = parse(text);
    if (value === undefined) context.addIssue(`must be ${expected}, not ${JSON.stringify(text)}`);
    return value ?? z.NEVER;
  });

const mapOf = <S extends z.ZodType>(keys: readonly string[], value: S) =>
  z.strictObject(Object.fromEntries(keys.map((key) => [key, value.optional()])));

function parseThreshold(text: string): Threshold | undefined {
  if (text === "0%" || text === "100%") return { amount: 0 };
  if (/^(\d+(\.\d*)?|\.\d+)%$/.test(text)) {
    const percent = Number.parseFloat(text);
    return percent <= 100 ? { percent } : undefined;
  }
  const amount = parseAmount("memory", text);
  return amount ? { amount } : undefined;
}

/** How many CPUs a list such as `0-3,8` names. Its ranges may overlap. */
function countCpus(text: string): number | undefined {
  const cpus = new Set<number>();
  for (const range of text === "" ? [] : text.split(",")) {
    const [, first, last = first] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(range) ?? [];
    if (first === undefined || Number(first) > Number(last)) return undefined;
    for (let cpu = Number(first); cpu <= Number(last); cpu++) cpus.add(cpu);
  }
  return cpus.size;
}

const SECONDS: Readonly<Record<string, number>> = { ns: 1e-9, us: 1e-6, µs: 1e-6, ms: 1e-3, s: 1, m: 60, h: 3600 };

/** One of Go's durations, such as `1m30s`. */
function parseSeconds(text: string): number | undefined {
  const parts = [...text.matchAll(/(\d+(?:\.\d*)?|\.\d+)([nuµm]?s|m|h)/gy)];
  if (text !== "0" && (text === "" || parts.map(([part]) => part).join("") !== text)) return undefined;
  return parts.reduce((sum, [, count, unit = ""]) => sum + Number(count) * (SECONDS[unit] ?? 0), 0);
}

const RESERVABLE = ["cpu", "memory", "ephemeral-storage", "pid"];

const reservations = mapOf(
  RESERVABLE,
  parsed((text) => (text.startsWith("-") ? undefined : parseNano(text)), "a quantity, such as 500m or 2Gi"),
).default({});

const SIGNALS = [
  "memory.available",
  "allocatableMemory.available",
  "pid.available",
  ...["nodefs", "imagefs", "containerfs"].flatMap((disk) => [`${disk}.available`, `${disk}.inodesFree`]),
];

const thresholds = mapOf(SIGNALS, parsed(parseThreshold, "a quantity above 0 or a percentage, such as 500Mi or 10%"));
const seconds = parsed(parseSeconds, "a duration, such as 30s");
const text = z.string().default("");

export const kubeletConfigSchema = z.object({
  kind: text,
  apiVersion: text,
  systemReserved: reservations,
  kubeReserved: reservations,
  reservedSystemCPUs: parsed(countCpus, "a list of CPUs, such as 0-3,8").default(0),
  systemReservedCgroup: text,
  kubeReservedCgroup: text,
  enforceNodeAllocatable: z.array(z.string()).default([]),
  evictionHard: thresholds.optional(),
  evictionSoft: thresholds.default({}),
  evictionSoftGracePeriod: mapOf(SIGNALS, seconds).default({}),
  mergeDefaultEvictionSettings: z.boolean().default(false),
  localStorageCapacityIsolation: z.boolean().default(true),
  maxPods: z.int().min(0).default(0),
  podsPerCore: z.int().min(0).default(0),
  shutdownGracePeriod: seconds.default(0),
  shutdownGracePeriodCriticalPods: seconds.default(0),
  shutdownGracePeriodByPodPriority: z.array(z.unknown()).default([]),
  cpuManagerPolicy: text,
  memoryManagerPolicy: text,
  reservedMemory: z.array(z.unknown()).default([]),
  topologyManagerPolicy: text,
  topologyManagerScope: text,
  allowedUnsafeSysctls: z.array(z.string()).default([]),
  imageGCHighThresholdPercent: z.int().default(85),
  imageGCLowThresholdPercent: z.int().default(80),
  serializeImagePulls: z.boolean().default(false),
  maxParallelImagePulls: z.int().default(1),
  containerLogMaxFiles: z.int().default(5),
  memorySwap: z.object({ swapBehavior: text }).optional(),
  hairpinMode: text,
});

export type KubeletConfig = z.output<typeof kubeletConfigSchema>;

export const CONFIG_VERSION = "kubelet.config.k8s.io/v1beta1";

/** `systemReserved` and `kubeReserved` together. 0.1Gi is no whole number of bytes, and the kubelet rounds what is left. */
export const reservedOf = ({ systemReserved, kubeReserved }: KubeletConfig, name: string): number =>
  Number(((systemReserved[name] ?? 0n) + (kubeReserved[name] ?? 0n)) / (name === "cpu" ? 10n ** 6n : 10n ** 9n));

const oneOf = (field: string, value: string | undefined, ...allowed: string[]) =>
  !!value && !allowed.includes(value) && `${field} must be one of ${allowed.join(", ")}, not ${JSON.stringify(value)}`;

function shutdownFaults(config: KubeletConfig) {
  const { shutdownGracePeriod: whole, shutdownGracePeriodCriticalPods: critical } = config;
  return [
    critical > whole && "shutdownGracePeriodCriticalPods is longer than shutdownGracePeriod, of which it is a part",
    [whole, critical].some((period) => period > 0 && period < 1) && "a shutdown grace period must be 0, or at least 1s",
    whole > 0 &&
      config.shutdownGracePeriodByPodPriority.length > 0 &&
      "shutdownGracePeriod and shutdownGracePeriodByPodPriority cannot both be set",
  ];
}

function reservationFaults(config: KubeletConfig) {
  const { enforceNodeAllocatable: enforced, systemReservedCgroup, kubeReservedCgroup, evictionSoft } = config;
  const needsCgroup = (owner: string, cgroup: string) =>
    !cgroup &&
    enforced.some((each) => each.startsWith(`${owner}-reserved`)) &&
    `enforceNodeAllocatable has ${owner}-reserved, which needs ${owner}ReservedCgroup`;
  const isOn = (threshold: Threshold | undefined) => threshold && Object.values(threshold)[0] !== 0;
  return [
    needsCgroup("system", systemReservedCgroup),
    needsCgroup("kube", kubeReservedCgroup),
    enforced.includes("none") && enforced.length > 1 && "enforceNodeAllocatable has none beside other entries",
    config.reservedSystemCPUs > 0 &&
      !!(systemReservedCgroup || kubeReservedCgroup) &&
      "reservedSystemCPUs does not go with systemReservedCgroup or kubeReservedCgroup",
    config.cpuManagerPolicy === "static" &&
      config.reservedSystemCPUs + reservedOf(config, "cpu") === 0 &&
      "cpuManagerPolicy: static needs CPU in kubeReserved, systemReserved or reservedSystemCPUs",
    config.memoryManagerPolicy === "Static" &&
      config.reservedMemory.length === 0 &&
      "memoryManagerPolicy: Static needs reservedMemory",
    ...SIGNALS.filter(
      (signal) => isOn(evictionSoft[signal]) && config.evictionSoftGracePeriod[signal] === undefined,
    ).map((signal) => `evictionSoft has ${signal}, and evictionSoftGracePeriod does not`),
  ];
}

/** All that a kubelet has against this configuration, on any node. */
export function faultsOf(config: KubeletConfig): string[] {
  const { imageGCLowThresholdPercent: low, imageGCHighThresholdPercent: high, maxParallelImagePulls: pulls } = config;
  return [
    // What /configz gives may have neither field.
    config.kind !== "" && config.apiVersion !== CONFIG_VERSION && `apiVersion must be ${CONFIG_VERSION}`,
    ...shutdownFaults(config),
    ...reservationFaults(config),
    (low < 0 || low >= high || high > 100) &&
      `imageGCLowThresholdPercent (${low}) must be below imageGCHighThresholdPercent (${high}), and both from 0 to 100`,
    pulls < 1 && "maxParallelImagePulls must be at least 1",
    pulls > 1 && config.serializeImagePulls && "maxParallelImagePulls above 1 needs serializeImagePulls: false",
    config.containerLogMaxFiles < 2 && "containerLogMaxFiles must be at least 2",
    oneOf("cpuManagerPolicy", config.cpuManagerPolicy, "none", "static"),
    oneOf("memoryManagerPolicy", config.memoryManagerPolicy, "None", "Static", "BestEffort"),
    oneOf(
      "topologyManagerPolicy",
      config.topologyManagerPolicy,
      "none",
      "best-effort",
      "restricted",
      "single-numa-node",
    ),
    oneOf("topologyManagerScope", config.topologyManagerScope, "container", "pod"),
    oneOf("memorySwap.swapBehavior", config.memorySwap?.swapBehavior, "NoSwap", "LimitedSwap"),
    oneOf("hairpinMode", config.hairpinMode, "promiscuous-bridge", "hairpin-veth", "none"),
  ].filter((fault) => typeof fault === "string");
}

/** Each manager keeps its policy in a state file, and stops the kubelet if the configuration has another. */
export const staleStateFiles = (running: KubeletConfig, next: KubeletConfig): string[] =>
  (["cpu", "memory"] as const).flatMap((manager) => {
    const field = `${manager}ManagerPolicy` as const;
    const [from, to] = [running, next].map((config) => config[field].toLowerCase() || "none");
    return from === to
      ? []
      : `${field} changes from ${from} to ${to}, so drain the node and delete ${manager}_manager_state from the kubelet's root folder first`;
  });
