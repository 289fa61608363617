import type { V1DaemonSet } from "@kubernetes/client-node";
import { type Placement, placementOf } from "./pod.ts";
import type { Raw } from "./wire.ts";

export type RawWorkload = Raw<V1DaemonSet>;

export interface DaemonSet extends Placement {
  /** `namespace/name`. */
  readonly id: string;
}

export const slimDaemonSet = ({ metadata, spec }: RawWorkload): DaemonSet => ({
  id: `${metadata.namespace ?? "default"}/${metadata.name}`,
  ...placementOf(spec?.template?.spec ?? {}),
});
