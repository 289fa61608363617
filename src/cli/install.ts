// Where restock is installed, and how.

import type { V1Deployment } from "@kubernetes/client-node";
import { pause } from "../kube/backoff.ts";
import type { KubeClient } from "../kube/client.ts";
import { LEASE_NAME, LEASE_SECONDS, readLease } from "../kube/lease.ts";
import { list } from "../kube/list.ts";
import { DEPLOYMENTS, LEASES, type Target } from "../kube/resources.ts";
import { sortedSet } from "../model/collections.ts";
import { parseTime } from "../model/time.ts";
import type { Raw } from "../model/wire.ts";
import { progress } from "./terminal.ts";

/** On all of the chart's objects, whatever the release is called. */
export const PART_OF_RESTOCK = "app.kubernetes.io/part-of=restock";

/** On the Deployment, what the chart was asked for; on the admission policy, what it does. */
export const GATE_NEW_NODES = "restock.dev/gate-new-nodes";

function describe({ metadata, spec = {}, status }: Raw<V1Deployment>) {
  const { serviceAccountName = "default", tolerations = [], containers = [] } = spec.template?.spec ?? {};
  const args = containers[0]?.args ?? [];
  const flag = (name: string) => args.findLast((arg) => arg === name || arg.startsWith(`${name}=`));
  const { name, namespace = "default", annotations = {} } = metadata;
  return {
    name,
    namespace,
    /** Undefined where the manifests were applied without Helm. It goes into commands, so it must be a plain name. */
    helmRelease: /^[a-z0-9][-a-z0-9.]*$/.exec(annotations["meta.helm.sh/release-name"] ?? "")?.[0],
    replicas: spec.replicas ?? 1,
    available: status?.availableReplicas ?? 0,
    user: `system:serviceaccount:${namespace}:${serviceAccountName}`,
    tolerations,
    watchesPods: flag("--watch-pods") !== "--watch-pods=false",
    elects: flag("--leader-elect") !== undefined && flag("--leader-elect") !== "--leader-elect=false",
    /** Whether the chart rendered the guard, with which API version, and what `guard.enabled` was. */
    expectsGuard: annotations["restock.dev/guard"] === "true",
    guardVersion: /\/(v\w+)$/.exec(annotations["restock.dev/guard-api-version"] ?? "")?.[1],
    guardSetting: annotations["restock.dev/guard-setting"] ?? "auto",
    gatesNewNodes: annotations[GATE_NEW_NODES] === "true",
    labelGuardAction: annotations["restock.dev/label-guard"] ?? "None",
  };
}

export type Install = ReturnType<typeof describe>;

export const findInstall = async (client: KubeClient, namespace: string): Promise<Install | undefined> =>
  (await list(client, { resource: DEPLOYMENTS, namespace, query: { labelSelector: PART_OF_RESTOCK } }, describe))
    .items[0];

/** The namespaces that hold a Deployment of the chart. It throws a 403 for a user who may not look everywhere. */
export const namespacesWithInstall = (client: KubeClient): Promise<string[]> =>
  namespacesOf(client, { resource: DEPLOYMENTS, query: { labelSelector: PART_OF_RESTOCK } });

/** A controller that was not installed by the chart still has the Lease. */
export const namespacesWithLease = (client: KubeClient): Promise<string[]> =>
  namespacesOf(client, { resource: LEASES, query: { fieldSelector: `metadata.name=${LEASE_NAME}` } });

async function namespacesOf(client: KubeClient, target: Target): Promise<string[]> {
  const { items } = await list(client, target, ({ metadata }: Raw<object>) => metadata.namespace ?? "default");
  return sortedSet(items);
}

/** A leader renews every 2 s. */
const USUAL_WAIT_MS = 3000;

/**
 * Who holds the lease and is renewing it. A leader's clock may differ, so its `renewTime` says nothing. But the API server
 * stamps each write with its own time, and a stamp that is not fresh must be seen to move.
 */
export async function liveLeaseHolder(
  client: KubeClient,
  namespace: string,
  { patienceMs = 60_000, trustsStamp = false } = {},
): Promise<string | undefined> {
  const { metadata, spec: first } = (await readLease(client, namespace)) ?? {};
  const writtenAt = Math.max(0, ...(metadata?.managedFields ?? []).map(({ time }) => parseTime(time) ?? 0));
  if (first?.holderIdentity && trustsStamp && client.now() - writtenAt <= USUAL_WAIT_MS) return first.holderIdentity;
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
