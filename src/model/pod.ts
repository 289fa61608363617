import { isDeepStrictEqual } from "node:util";
import type { Strings } from "./collections.ts";
import { interner, memoized, sharedText } from "./memo.ts";
import { type Amounts, parseAmounts, type RawAmounts } from "./quantity.ts";
import { type Requirement, requirementsOf } from "./selector.ts";
import type { Toleration } from "./taint.ts";

export interface AffinityTerm {
  readonly matchExpressions?: readonly Requirement[];
  readonly matchFields?: readonly Requirement[];
}

interface RawContainer {
  name: string;
  restartPolicy?: string;
  resources?: { requests?: RawAmounts };
  ports?: { hostPort?: number; hostIP?: string; protocol?: string }[];
}

interface RawContainerStatus {
  name: string;
  allocatedResources?: RawAmounts;
  state?: { running?: { startedAt?: string } };
}

export interface RawPodSpec {
  nodeName?: string;
  priority?: number;
  containers?: RawContainer[];
  initContainers?: RawContainer[];
  overhead?: RawAmounts;
  resources?: { requests?: RawAmounts };
  nodeSelector?: Strings;
  affinity?: {
    nodeAffinity?: { requiredDuringSchedulingIgnoredDuringExecution?: { nodeSelectorTerms?: AffinityTerm[] } };
  };
  tolerations?: Toleration[];
}

export interface RawPod {
  metadata: {
    name: string;
    namespace?: string;
    uid?: string;
    resourceVersion?: string;
    creationTimestamp?: string | null;
    deletionTimestamp?: string;
    annotations?: Strings;
    ownerReferences?: { controller?: boolean }[];
  };
  spec?: RawPodSpec;
  status?: {
    phase?: string;
    reason?: string;
    startTime?: string;
    containerStatuses?: RawContainerStatus[];
    initContainerStatuses?: RawContainerStatus[];
  };
}

export interface HostPort {
  readonly port: number;
  readonly protocol: string;
  readonly ip: string;
}

/** Where a pod may run. */
export interface Placement {
  readonly nodeSelector: readonly Requirement[];
  /** Required node affinity: one of the terms must hold. */
  readonly affinity: readonly AffinityTerm[] | undefined;
  readonly tolerations: readonly Toleration[];
}

/** What admission needs of a Pod. Its environment, commands and annotations, which may hold secrets, are never kept. */
export interface Pod extends Placement {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly nodeName: string;
  readonly createdAt: number;
  /** `admitted`: the kubelet has taken it, but no container runs yet. */
  readonly stage: "bound" | "admitted" | "running" | "finished";
  /** Why it failed, if the kubelet says. */
  readonly reason: string | undefined;
  /** When its newest running container started, or 0. */
  readonly runningSince: number;
  readonly terminating: boolean;
  readonly static: boolean;
  /** The kubelet evicts other pods to make room for a critical one. */
  readonly critical: boolean;
  readonly hasOwner: boolean;
  readonly requests: Amounts;
  readonly hostPorts: readonly HostPort[];
}

const SYSTEM_CRITICAL_PRIORITY = 2_000_000_000;

const isSidecar = (container: RawContainer): boolean => container.restartPolicy === "Always";

interface Demand {
  containers: (RawAmounts | undefined)[];
  init: { sidecar: boolean; requests: RawAmounts | undefined }[];
  podLevel: RawAmounts | undefined;
  overhead: RawAmounts | undefined;
}

function addAmounts(total: Map<string, number>, amounts: Amounts): Map<string, number> {
  for (const [name, amount] of amounts) total.set(name, (total.get(name) ?? 0) + amount);
  return total;
}

/** The kubelet's formula: max(containers + sidecars, each init container + the sidecars before it) + overhead. */
function totalRequests({ containers, init, podLevel, overhead }: Demand): Amounts {
  const sidecars = new Map<string, number>();
  const peaks: Amounts[] = [];
  for (const { sidecar, requests } of init) {
    if (sidecar) addAmounts(sidecars, parseAmounts(requests));
    else peaks.push(addAmounts(parseAmounts(requests), sidecars));
  }
  const total = containers.map(parseAmounts).reduce(addAmounts, sidecars);
  for (const peak of peaks) for (const [name, amount] of peak) total.set(name, Math.max(total.get(name) ?? 0, amount));
  for (const [name, amount] of parseAmounts(podLevel)) total.set(name, amount);
  addAmounts(total, parseAmounts(overhead));
  return new Map([...total].filter(([, amount]) => amount > 0));
}

const sharedRequests = memoized((demand: Demand) => JSON.stringify(demand), totalRequests);
const sharedSelector = memoized(
  (matchLabels: Strings) => JSON.stringify(matchLabels),
  (matchLabels) => requirementsOf({ matchLabels }),
);
const sharedAffinity = interner<AffinityTerm[]>();
const sharedTolerations = interner<Toleration[]>();
const sharedPorts = interner<HostPort[]>();

function requestsOf({ spec = {}, status }: RawPod): Amounts {
  // After a resize the kubelet admits what it has allocated, which may not yet be what the spec asks.
  const held = ({ name, resources }: RawContainer, statuses: readonly RawContainerStatus[] = []) => {
    const allocated = statuses.find((container) => container.name === name)?.allocatedResources;
    return allocated ? { ...resources?.requests, ...allocated } : resources?.requests;
  };
  return sharedRequests({
    containers: (spec.containers ?? []).map((container) => held(container, status?.containerStatuses)),
    init: (spec.initContainers ?? []).map((container) => ({
      sidecar: isSidecar(container),
      requests: held(container, status?.initContainerStatuses),
    })),
    podLevel: spec.resources?.requests,
    overhead: spec.overhead,
  });
}

function hostPortsOf({ containers = [], initContainers = [] }: RawPodSpec): HostPort[] {
  const ports: HostPort[] = [];
  for (const container of [...initContainers.filter(isSidecar), ...containers]) {
    for (const { hostPort, protocol, hostIP } of container.ports ?? []) {
      if (hostPort) ports.push({ port: hostPort, protocol: protocol || "TCP", ip: hostIP || "0.0.0.0" });
    }
  }
  return sharedPorts(ports);
}

function stageOf({ phase, startTime }: NonNullable<RawPod["status"]>): Pod["stage"] {
  if (phase === "Succeeded" || phase === "Failed") return "finished";
  if (phase === "Running") return "running";
  return startTime ? "admitted" : "bound";
}

export function placementOf(spec: RawPodSpec): Placement {
  const required = spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  return {
    nodeSelector: sharedSelector(spec.nodeSelector ?? {}),
    affinity: required && sharedAffinity(required.nodeSelectorTerms ?? []),
    tolerations: sharedTolerations(spec.tolerations ?? []),
  };
}

export function slimPod(raw: RawPod): Pod {
  const { metadata, spec = {}, status = {} } = raw;
  const isStatic = metadata.annotations?.["kubernetes.io/config.mirror"] !== undefined;
  const starts = (status.containerStatuses ?? []).map(({ state }) => Date.parse(state?.running?.startedAt ?? "") || 0);
  const { nodeSelector, affinity, tolerations } = placementOf(spec);
  return {
    namespace: sharedText(metadata.namespace ?? "default"),
    name: metadata.name,
    uid: metadata.uid ?? "",
    resourceVersion: metadata.resourceVersion ?? "",
    nodeName: sharedText(spec.nodeName ?? ""),
    createdAt: Date.parse(metadata.creationTimestamp ?? "") || 0,
    stage: stageOf(status),
    reason: status.reason,
    runningSince: Math.max(0, ...starts),
    terminating: metadata.deletionTimestamp !== undefined,
    static: isStatic,
    critical: isStatic || (spec.priority ?? 0) >= SYSTEM_CRITICAL_PRIORITY,
    hasOwner: metadata.ownerReferences?.some(({ controller }) => controller) ?? false,
    requests: requestsOf(raw),
    hostPorts: hostPortsOf(spec),
    nodeSelector,
    affinity,
    tolerations,
  };
}

export const isSamePod = (a: Pod, b: Pod): boolean =>
  isDeepStrictEqual({ ...a, resourceVersion: b.resourceVersion }, b);

export const hasStarted = ({ stage }: Pod): boolean => stage === "admitted" || stage === "running";

export const podId = ({ namespace, name }: Pick<Pod, "namespace" | "name">): string => `${namespace}/${name}`;

/** What the started pods hold of a resource. */
export const inUse = (pods: readonly Pod[], name: string): number =>
  pods.reduce((sum, pod) => sum + (hasStarted(pod) ? (pod.requests.get(name) ?? 0) : 0), 0);

export const isRequested = (pods: readonly Pod[], name: string): boolean =>
  pods.some((pod) => pod.stage !== "finished" && pod.requests.has(name));
