import { pause } from "../kube/backoff.ts";
import type { KubeClient } from "../kube/client.ts";
import { LEASE_SECONDS, readLease } from "../kube/lease.ts";
import { progress } from "./terminal.ts";

/** A leader renews every 2 s. */
const USUAL_WAIT_MS = 3000;

/** Who holds the lease and is renewing it. Clocks may differ, so this watches for a renewal instead of reading its time. */
export async function liveLeaseHolder(
  client: KubeClient,
  namespace: string,
  patienceMs = 60_000,
): Promise<string | undefined> {
  const first = (await readLease(client, namespace))?.spec;
  const startedAt = performance.now();
  const deadline = startedAt + Math.min((first?.leaseDurationSeconds ?? LEASE_SECONDS) * 1000, patienceMs);
  for (let spec = first; spec?.holderIdentity; spec = (await readLease(client, namespace))?.spec) {
    if (spec.renewTime !== first?.renewTime) return spec.holderIdentity;
    if (performance.now() > deadline) break;
    if (performance.now() - startedAt > USUAL_WAIT_MS)
      progress(() => `waiting to see whether ${first?.holderIdentity} renews the lease`);
    await pause(250);
  }
  return undefined;
}
