// The fields of a Pod, as the API server sends it, that restock reads.

import type { Strings } from "./collections.ts";
import type { RawAmounts } from "./quantity.ts";
import type { Requirement } from "./selector.ts";
import type { Toleration } from "./taint.ts";

export interface AffinityTerm {
  readonly matchExpressions?: readonly Requirement[];
  readonly matchFields?: readonly Requirement[];
}

export interface RawContainer {
  name: string;
  restartPolicy?: string;
  resources?: { requests?: RawAmounts };
  ports?: { hostPort?: number; hostIP?: string; protocol?: string }[];
}

interface RawContainerState {
  running?: { startedAt?: string };
  terminated?: { startedAt?: string | null; exitCode?: number; reason?: string };
}

export interface RawContainerStatus {
  name: string;
  allocatedResources?: RawAmounts;
  resources?: { requests?: RawAmounts };
  allocatedResourcesStatus?: { name: string }[];
  restartCount?: number;
  state?: RawContainerState;
  lastState?: RawContainerState;
}

export interface RawPodSpec {
  nodeName?: string;
  priority?: number;
  restartPolicy?: string;
  volumes?: { hostPath?: { path?: string } }[];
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
    ownerReferences?: { controller?: boolean; apiVersion?: string; kind?: string; name?: string }[];
  };
  spec?: RawPodSpec;
  status?: {
    phase?: string;
    reason?: string;
    message?: string;
    startTime?: string;
    allocatedResources?: RawAmounts;
    extendedResourceClaimStatus?: { requestMappings?: { resourceName: string }[] };
    containerStatuses?: RawContainerStatus[];
    initContainerStatuses?: RawContainerStatus[];
  };
}

export const isSidecar = (container: RawContainer): boolean => container.restartPolicy === "Always";

export const statusOf = ({ name }: RawContainer, statuses: readonly RawContainerStatus[] = []) =>
  statuses.find((status) => status.name === name);
