import type { V1Container, V1ContainerStatus, V1NodeSelectorTerm, V1Pod, V1PodSpec } from "@kubernetes/client-node";
import type { RawAmounts } from "./quantity.ts";
import type { Raw, Wire } from "./wire.ts";

export type AffinityTerm = Wire<V1NodeSelectorTerm>;
export type RawContainer = Wire<V1Container>;
export type RawContainerStatus = Wire<V1ContainerStatus>;
export type RawPodSpec = Partial<Wire<V1PodSpec>>;

/** A pod's own `allocatedResources` is newer than the library's types. */
export type RawPod = Raw<V1Pod> & { readonly status?: { readonly allocatedResources?: RawAmounts } };

export const isSidecar = (container: RawContainer): boolean => container.restartPolicy === "Always";

export const statusOf = ({ name }: RawContainer, statuses: readonly RawContainerStatus[] = []) =>
  statuses.find((status) => status.name === name);

export const PLUGIN_FOLDER = /\/device-plugins(\/|\/kubelet\.sock)?$/;

export const mounts = ({ volumes = [] }: RawPodSpec, path: RegExp): boolean =>
  volumes.some(({ hostPath }) => path.test(hostPath?.path ?? ""));
