import type { Strings } from "./collections.ts";
import { type Placement, placementOf } from "./pod.ts";
import type { RawPodSpec } from "./raw-pod.ts";

export interface RawWorkload {
  metadata: { name: string; namespace?: string; annotations?: Strings };
  spec?: { template?: { spec?: RawPodSpec } };
}

export interface DaemonSet extends Placement {
  /** `namespace/name`. */
  readonly id: string;
}

export const slimDaemonSet = ({ metadata, spec }: RawWorkload): DaemonSet => ({
  id: `${metadata.namespace ?? "default"}/${metadata.name}`,
  ...placementOf(spec?.template?.spec ?? {}),
});
