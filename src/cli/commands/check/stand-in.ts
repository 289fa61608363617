import type { V1DaemonSet } from "@kubernetes/client-node";
import type { KubeClient } from "../../../kube/client.ts";
import { hasStatus } from "../../../kube/errors.ts";
import { list } from "../../../kube/list.ts";
import { DAEMON_SETS, PODS } from "../../../kube/resources.ts";
import { messageOf } from "../../../model/text.ts";
import type { Raw } from "../../../model/wire.ts";
import { PART_OF_RESTOCK } from "../../install.ts";
import { failed, passed, type Result, warned } from "./result.ts";

/** Nothing, unless the chart has the stand-in. */
export async function checkStandIn(client: KubeClient, namespace: string): Promise<Result[]> {
  const target = { resource: DAEMON_SETS, namespace, query: { labelSelector: PART_OF_RESTOCK } };
  const [daemonSet] = (await list(client, target, (raw: Raw<V1DaemonSet>) => raw)).items;
  if (!daemonSet) return [];
  const { metadata, spec, status: { numberReady = 0, desiredNumberScheduled = 0 } = {} } = daemonSet;
  const body = { metadata: { generateName: `${metadata.name}-` }, spec: spec?.template?.spec };
  const refusal = await client.json({ verb: "create", resource: PODS, namespace, query: { dryRun: "All" }, body }).then(
    () => "",
    (error: unknown) => (hasStatus(error, 403) ? messageOf(error) : ""),
  );
  if (refusal.includes("violates PodSecurity"))
    return [
      failed(
        "stand-in",
        `Pod Security refuses the pods of ${metadata.name}, since they mount the host's /etc as root`,
        `kubectl label namespace ${namespace} pod-security.kubernetes.io/enforce=privileged --overwrite`,
      ),
    ];
  const message = `${numberReady} of ${desiredNumberScheduled} pods of ${metadata.name} are ready`;
  return [
    numberReady > 0 && numberReady >= desiredNumberScheduled
      ? passed("stand-in", `${message}; restock status says which nodes they protect`)
      : warned("stand-in", message, `kubectl -n ${namespace} describe daemonset ${metadata.name}`),
  ];
}
