import { isDeepStrictEqual } from "node:util";
import type { Strings } from "./collections.ts";
import { type Container, containersOf, draResourcesOf } from "./container.ts";
import { type Daemon, daemonOf, lastContainerStart } from "./daemon.ts";
import { interner, memoized, sharedText } from "./memo.ts";
import { type AffinityTerm, isSidecar, mounts, PLUGIN_FOLDER, type RawPod, type RawPodSpec } from "./raw-pod.ts";
import { type Requests, requestsOf } from "./requests.ts";
import { type Requirement, requirementsOf } from "./selector.ts";
import type { Toleration } from "./taint.ts";
import { parseTime } from "./time.ts";

export interface HostPort {
  readonly port: number;
  readonly protocol: string;
  readonly ip: string;
  readonly ofSidecar: boolean;
}

/** Where a pod may run. */
export interface Placement {
  readonly nodeSelector: readonly Requirement[];
  /** Required node affinity: one of the terms must hold. */
  readonly affinity: readonly AffinityTerm[] | undefined;
  readonly tolerations: readonly Toleration[];
}

/** What admission needs of a Pod. Its environment, commands and annotations, which may hold secrets, are never kept. */
export interface Pod extends Placement, Requests {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly nodeName: string;
  readonly createdAt: number;
  /** `admitted`: the kubelet has taken it, but no container runs yet. */
  readonly stage: "bound" | "admitted" | "running" | "finished";
  readonly failed: boolean;
  /** When its status was last written, by the API server's clock, if it has failed. */
  readonly failedAt: number | undefined;
  /** Why it failed, if the kubelet says. */
  readonly reason: string | undefined;
  readonly message: string | undefined;
  /** A graceful shutdown of its node stopped it, or refused it. If it exited 0 then, it has Succeeded. */
  readonly shutDown: boolean;
  /** When a kubelet first took it, by the node's clock. */
  readonly admittedAt: number | undefined;
  readonly terminating: boolean;
  readonly static: boolean;
  /** The kubelet evicts other pods to make room for a critical one. */
  readonly critical: boolean;
  readonly priority: number;
  readonly bestEffort: boolean;
  /** Which of its main containers are not started again once they have stopped. */
  readonly runsOnce: "all" | "some" | "none";
  /** The kind of its controller. */
  readonly ownerKind: string | undefined;
  /** The controller that is sure to replace it, as `Kind/name`. */
  readonly replacedBy: string | undefined;
  /** It mounts the folder in which device plugins register. */
  readonly isDevicePlugin: boolean;
  /** It mounts all of the kubelet's folder, as some plugins do, and as CSI drivers do too. */
  readonly mountsKubeletFolder: boolean;
  readonly sysctls: readonly string[];
  /** Only for a DaemonSet's pod. */
  readonly daemon: Daemon | undefined;
  /** Since when all the containers of a DaemonSet's pod have been running. */
  readonly runningSince: number | undefined;
  /** Only those that request extended resources. */
  readonly containers: readonly Container[];
  readonly draResources: readonly string[];
  readonly hostPorts: readonly HostPort[];
}

const SYSTEM_CRITICAL_PRIORITY = 2_000_000_000;
/** A Job counts a pod that goes as a failure, and nothing says what any other controller makes of it. */
const REPLACING_OWNERS = ["apps/v1 ReplicaSet", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "v1 ReplicationController"];

const sharedSelector = memoized(
  (matchLabels: Strings) => JSON.stringify(matchLabels),
  (matchLabels) => requirementsOf({ matchLabels }),
);
const sharedAffinity = interner<readonly AffinityTerm[]>();
const sharedTolerations = interner<readonly Toleration[]>();
const sharedSysctls = interner<string[]>();
const sharedPorts = interner<HostPort[]>();

function hostPortsOf({ containers = [], initContainers = [] }: RawPodSpec): HostPort[] {
  const ports: HostPort[] = [];
  for (const container of [...initContainers.filter(isSidecar), ...containers]) {
    for (const { hostPort, protocol, hostIP } of container.ports ?? []) {
      if (hostPort)
        ports.push({
          port: hostPort,
          protocol: protocol || "TCP",
          ip: hostIP || "0.0.0.0",
          ofSidecar: !containers.includes(container),
        });
    }
  }
  return sharedPorts(ports);
}

function stageOf({ phase, startTime }: NonNullable<RawPod["status"]>): Pod["stage"] {
  if (phase === "Succeeded" || phase === "Failed") return "finished";
  if (phase === "Running") return "running";
  return startTime ? "admitted" : "bound";
}

const phaseWrittenAt = ({ managedFields }: RawPod["metadata"]): number | undefined =>
  parseTime(managedFields?.find(({ fieldsV1 }) => fieldsV1?.["f:status"]?.["f:phase"])?.time);

function wasShutDown(status: NonNullable<RawPod["status"]>): boolean {
  if (stageOf(status) !== "finished") return false;
  // A kubelet that starts again may drop the pod's own reason, and leave only the condition.
  const disruption = status.conditions?.find(({ type, status }) => type === "DisruptionTarget" && status === "True");
  return [status, disruption].some(
    ({ reason = "", message = "" } = {}) =>
      reason === "NodeShutdown" ||
      (["Terminated", "TerminationByKubelet"].includes(reason) && message.includes("node shutdown")),
  );
}

/** A container's own policy overrides the pod's, and its rules may restart it after all, for some exit codes. */
function runsOnce({ containers = [], restartPolicy }: RawPodSpec): Pod["runsOnce"] {
  const once = containers.filter((container) => (container.restartPolicy ?? restartPolicy) === "Never");
  if (once.length === 0) return "none";
  return once.length === containers.length && !once.some((each) => each.restartPolicyRules?.length) ? "all" : "some";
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
  const { requests, specRequests, actualRequests } = requestsOf(raw);
  const { nodeSelector, affinity, tolerations } = placementOf(spec);
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  const isReplaced = !isStatic && REPLACING_OWNERS.includes(`${owner?.apiVersion} ${owner?.kind}`);
  const namespace = sharedText(metadata.namespace ?? "default");
  const createdAt = parseTime(metadata.creationTimestamp) ?? 0;
  const daemon = isReplaced && owner?.kind === "DaemonSet" ? daemonOf(raw, `${namespace}/${owner.name}`) : undefined;
  return {
    namespace,
    name: metadata.name,
    uid: metadata.uid ?? "",
    resourceVersion: metadata.resourceVersion ?? "",
    nodeName: sharedText(spec.nodeName ?? ""),
    createdAt,
    stage: stageOf(status),
    failed: status.phase === "Failed",
    failedAt: status.phase === "Failed" ? phaseWrittenAt(metadata) : undefined,
    reason: status.reason,
    message: status.phase === "Failed" ? status.message : undefined,
    shutDown: wasShutDown(status),
    admittedAt: parseTime(status.startTime),
    terminating: Boolean(metadata.deletionTimestamp),
    static: isStatic,
    critical: isStatic || (spec.priority ?? 0) >= SYSTEM_CRITICAL_PRIORITY,
    ownerKind: owner && sharedText(owner.kind ?? ""),
    replacedBy: isReplaced ? sharedText(`${owner?.kind}/${owner?.name}`) : undefined,
    priority: spec.priority ?? 0,
    bestEffort: (status.qosClass ?? "BestEffort") === "BestEffort",
    runsOnce: runsOnce(spec),
    isDevicePlugin: mounts(spec, PLUGIN_FOLDER),
    mountsKubeletFolder: mounts(spec, /\/kubelet\/?$/),
    sysctls: sharedSysctls(spec.securityContext?.sysctls?.map(({ name }) => name) ?? []),
    daemon,
    // A node's clock may be far behind, and no container is older than its pod.
    runningSince: daemon?.activity.kind === "running" ? Math.max(createdAt, lastContainerStart(raw)) : undefined,
    requests,
    specRequests,
    actualRequests,
    containers: containersOf(raw),
    draResources: draResourcesOf(raw, requests),
    hostPorts: hostPortsOf(spec),
    nodeSelector,
    affinity,
    tolerations,
  };
}

export const isSamePod = (a: Pod, b: Pod): boolean =>
  isDeepStrictEqual({ ...a, resourceVersion: b.resourceVersion }, b);

/** Leaves aside what a DaemonSet's pod is doing, which matters only if it is a policy's plugin. */
export const isSameToAdmission = (a: Pod, b: Pod): boolean =>
  isDeepStrictEqual({ ...a, resourceVersion: b.resourceVersion, daemon: b.daemon, runningSince: b.runningSince }, b);

export const hasStarted = ({ stage }: Pod): boolean => stage === "admitted" || stage === "running";

/** No drain moves such a pod. */
export const isDaemon = ({ ownerKind }: Pod): boolean => ownerKind === "DaemonSet";

/** kubectl drains a node with such a pod only with `--force`. */
export const isBare = (pod: Pod): boolean => pod.ownerKind === undefined && !pod.static && pod.stage !== "finished";

export const podId = ({ namespace, name }: Pick<Pod, "namespace" | "name">): string => `${namespace}/${name}`;

/** What the started pods hold of a resource. */
export const inUse = (pods: readonly Pod[], name: string): number =>
  pods.reduce((sum, pod) => sum + (hasStarted(pod) ? (pod.requests.get(name) ?? 0) : 0), 0);

export const isRequested = (pods: readonly Pod[], name: string): boolean =>
  pods.some((pod) => pod.stage !== "finished" && pod.requests.has(name));
