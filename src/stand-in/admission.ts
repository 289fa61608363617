// Whether the kubelet has admitted its pods. It gives no exact signal: it lists each pod just before it admits it, one
// after another, and lists static pods long before the API server answers.
import { groupBy } from "../model/collections.ts";
import type { Allocation } from "./checkpoint.ts";
import type { ListedPod } from "./protocol.ts";

/** How long the list must stay the same, once every pod in the checkpoint is in it. */
const QUIET_MS = 250;

/**
 * The same while one is missing. It may have ended or been deleted, or hold its device in an init container, which is not
 * listed. But the kubelet may also be slow, and leaving too early fails the pod.
 */
const DOUBTFUL_QUIET_MS = 1000;

/** A static pod's UID is a hash, with no dashes. */
const isStaticUID = (uid: string): boolean => !uid.includes("-");

const keyOf = (container: string, resource: string, id: string): string => JSON.stringify([container, resource, id]);

/** How long this list must stay the same before the stand-in leaves. For ever, while no pod is from the API server. */
export function quietNeededMs(pods: readonly ListedPod[], saved: readonly Allocation[], nodeName: string): number {
  const listed = new Set(
    pods.flatMap(({ devices }) =>
      devices.flatMap(({ container, resource, ids }) => ids.map((id) => keyOf(container, resource, id))),
    ),
  );
  const isListed = ({ container, resource, devices }: Allocation) =>
    devices.some(({ id }) => listed.has(keyOf(container, resource, id)));
  const holders = [...groupBy(saved, ({ podUID }) => podUID)].map(([uid, each]) => ({
    uid,
    isListed: each.some(isListed),
  }));
  // The kubelet ends a static pod's name with the node's.
  const hasHeardFromApiServer =
    pods.some(({ name }) => !name.endsWith(`-${nodeName}`)) ||
    holders.some(({ uid, isListed }) => isListed && !isStaticUID(uid));
  if (!hasHeardFromApiServer) return Number.POSITIVE_INFINITY;
  return holders.every(({ isListed }) => isListed) ? QUIET_MS : DOUBTFUL_QUIET_MS;
}
