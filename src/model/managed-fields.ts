// Who last wrote each extended resource of a Node.

import type { V1ManagedFieldsEntry } from "@kubernetes/client-node";
import type { Strings } from "./collections.ts";
import { interner } from "./memo.ts";
import { isNativeName } from "./names.ts";
import type { Amounts } from "./quantity.ts";
import type { Wire } from "./wire.ts";

type ManagedFields = Wire<V1ManagedFieldsEntry>;

/** Both are empty, and the first undefined, where no manager can be told to be the kubelet. */
export interface Writers {
  /** The extended names whose capacity the kubelet last wrote. */
  readonly kubeletWrote: readonly string[] | undefined;
  /** Those whose capacity another manager did, with its name. */
  readonly othersWrote: Strings;
}

const UNKNOWN: Writers = { kubeletWrote: undefined, othersWrote: {} };
const shared = interner<Writers>();

/** A manager is named after its program, which for a kubelet may be `kubelite` or `k3s`. So it is known by its work too. */
function isKubelets({ manager, fieldsV1 }: ManagedFields): boolean {
  const status = fieldsV1?.["f:status"];
  const heartbeat = status?.["f:conditions"]?.['k:{"type":"Ready"}']?.["f:lastHeartbeatTime"];
  return manager === "kubelet" || (heartbeat ?? status?.["f:nodeInfo"]) !== undefined;
}

export function writersOf(entries: readonly ManagedFields[], capacity: Amounts): Writers {
  const kubelets = entries.filter(isKubelets).map(({ manager }) => manager);
  if (kubelets.length === 0) return UNKNOWN;
  const isKubelet = ({ manager }: ManagedFields) => kubelets.includes(manager);
  // The status that a Node is created with gets no manager. Only its registration gives the kubelet such an entry.
  const registered = entries.some((entry) => isKubelet(entry) && !entry.subresource);
  const kubeletWrote: string[] = [];
  const othersWrote: Record<string, string> = {};
  for (const name of capacity.keys()) {
    if (isNativeName(name)) continue;
    const owners = entries.filter(({ fieldsV1 }) => fieldsV1?.["f:status"]?.["f:capacity"]?.[`f:${name}`]);
    if (owners.some(isKubelet) || (registered && owners.length === 0)) kubeletWrote.push(name);
    else if (owners[0]) othersWrote[name] = owners[0].manager ?? "";
  }
  return shared({ kubeletWrote, othersWrote });
}
