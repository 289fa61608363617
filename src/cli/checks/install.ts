import type { V1Deployment } from "@kubernetes/client-node";
import type { KubeClient } from "../../kube/client.ts";
import { list } from "../../kube/list.ts";
import { DEPLOYMENTS } from "../../kube/resources.ts";
import type { Raw } from "../../model/wire.ts";
import { failed, passed, type Result } from "./result.ts";

/** On all of the chart's objects, whatever the release is called. */
export const PART_OF_RESTOCK = "app.kubernetes.io/part-of=restock";

/** On the Deployment, what the chart was asked for; on the admission policy, what it does. */
export const GATE_NEW_NODES = "restock.dev/gate-new-nodes";

function describe({ metadata, spec = {}, status }: Raw<V1Deployment>) {
  const { serviceAccountName = "default", tolerations = [], containers = [] } = spec.template?.spec ?? {};
  const args = containers[0]?.args ?? [];
  const flag = (name: string) => args.findLast((arg) => arg === name || arg.startsWith(`${name}=`));
  return {
    name: metadata.name,
    replicas: spec.replicas ?? 1,
    available: status?.availableReplicas ?? 0,
    serviceAccount: serviceAccountName,
    tolerations,
    watchesPods: flag("--watch-pods") !== "--watch-pods=false",
    elects: flag("--leader-elect") !== undefined && flag("--leader-elect") !== "--leader-elect=false",
    expectsGuard: metadata.annotations?.["restock.dev/guard"] === "true",
    gatesNewNodes: metadata.annotations?.[GATE_NEW_NODES] === "true",
    labelGuardAction: metadata.annotations?.["restock.dev/label-guard"] ?? "None",
  };
}

export type Install = ReturnType<typeof describe>;

export const findInstall = async (client: KubeClient, namespace: string): Promise<Install | undefined> =>
  (await list(client, { resource: DEPLOYMENTS, namespace, query: { labelSelector: PART_OF_RESTOCK } }, describe))
    .items[0];

export function checkController(install: Install | undefined, namespace: string): Result {
  if (!install)
    return failed(
      "controller",
      `no restock Deployment is in the namespace ${namespace}`,
      "pass its namespace with -n, or install the chart",
    );
  const { name, available, replicas } = install;
  const message = `${available} of ${replicas} replicas of ${name} are available`;
  return available >= Math.max(1, replicas)
    ? passed("controller", message)
    : failed("controller", message, `kubectl -n ${namespace} describe pods -l ${PART_OF_RESTOCK}`);
}
