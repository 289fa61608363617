// Where restock is installed, for the commands that are given no namespace.

import type { KubeClient } from "../kube/client.ts";
import { LEASE_NAME } from "../kube/lease.ts";
import { list } from "../kube/list.ts";
import { DEPLOYMENTS, LEASES, type Target } from "../kube/resources.ts";
import { sortedSet } from "../model/collections.ts";
import type { Raw } from "../model/wire.ts";
import { PART_OF_RESTOCK } from "./checks/install.ts";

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
