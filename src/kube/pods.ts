import type { V1DeleteOptions, V1Eviction } from "@kubernetes/client-node";
import type { Pod } from "../model/pod.ts";
import type { KubeClient } from "./client.ts";
import { tolerate } from "./errors.ts";
import { PODS } from "./resources.ts";

/** What each way of removing a pod takes of a role. */
export const REMOVALS = {
  delete: { verb: "delete", resource: PODS },
  evict: { verb: "create", resource: PODS, subresource: "eviction" },
} as const;

export type Removal = keyof typeof REMOVALS;

/** Removes this very pod, never a newer one of its name. It gives false if the pod had already gone. */
export async function removePod(
  client: KubeClient,
  removal: Removal,
  { namespace, name, uid }: Pod,
  fence?: () => void,
): Promise<boolean> {
  const deleteOptions: V1DeleteOptions = { preconditions: { uid } };
  const eviction: V1Eviction = {
    apiVersion: "policy/v1",
    kind: "Eviction",
    metadata: { namespace, name },
    deleteOptions,
  };
  const body = removal === "delete" ? deleteOptions : eviction;
  const reply = await client
    .bytes({ ...REMOVALS[removal], namespace, name, body, takes429: true, fence })
    .catch(tolerate(404, 409));
  return reply !== undefined;
}
