import type { V1DaemonSet } from "@kubernetes/client-node";
import { type Placement, placementOf } from "./pod.ts";
import type { RawPodSpec } from "./raw-pod.ts";
import { mounts, PLUGIN_FOLDER } from "./raw-pod.ts";
import type { Toleration } from "./taint.ts";
import type { Raw } from "./wire.ts";

export type RawWorkload = Raw<V1DaemonSet>;

export interface DaemonSet extends Placement {
  /** `namespace/name`. */
  readonly id: string;
  readonly isDevicePlugin: boolean;
  /** It is a device plugin or a DRA driver. */
  readonly isPlugin: boolean;
}

const tolerating = (effect: string, ...names: string[]): Toleration[] =>
  names.map((name) => ({ key: `node.kubernetes.io/${name}`, operator: "Exists", effect }));

/** The DaemonSet controller adds these to each pod. */
const ADDED = [
  ...tolerating("NoExecute", "not-ready", "unreachable"),
  ...tolerating("NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
];
const ADDED_ON_HOST_NETWORK = tolerating("NoSchedule", "network-unavailable");

export function slimDaemonSet({ metadata, spec }: RawWorkload): DaemonSet {
  const template: RawPodSpec = spec?.template?.spec ?? {};
  const tolerations = [
    ...(template.tolerations ?? []),
    ...ADDED,
    ...(template.hostNetwork ? ADDED_ON_HOST_NETWORK : []),
  ];
  const isDevicePlugin = mounts(template, PLUGIN_FOLDER);
  // A CSI driver registers in the same folder as a DRA driver, but writes no CDI files.
  const isDraDriver = mounts(template, /\/plugins_registry\/?$/) && mounts(template, /\/cdi\/?$/);
  return {
    id: `${metadata.namespace ?? "default"}/${metadata.name}`,
    ...placementOf({ ...template, tolerations }),
    isDevicePlugin,
    isPlugin: isDevicePlugin || isDraDriver,
  };
}
