import { POLICIES } from "../../api/policy.ts";
import type { KubeClient } from "../../kube/client.ts";
import { LEASE_NAME } from "../../kube/lease.ts";
import {
  DEVICE_CLASSES,
  EVENTS,
  LEASES,
  NODES,
  PODS,
  resource,
  resourceName,
  SLICES,
  type Target,
} from "../../kube/resources.ts";
import type { Install } from "./install.ts";
import { failed, passed, REINSTALL, type Result } from "./result.ts";

const REVIEWS = resource("SubjectAccessReview", "subjectaccessreviews", "authorization.k8s.io");

function neededBy({ watchesPods, elects }: Install, namespace: string): (Target & { verb: string })[] {
  const may = (target: Target, ...verbs: string[]) => verbs.map((verb) => ({ ...target, verb }));
  return [
    ...may({ resource: NODES }, "get", "list", "watch", "patch"),
    ...may({ resource: NODES, subresource: "status" }, "patch"),
    ...may({ resource: POLICIES, subresource: "status" }, "patch"),
    ...[POLICIES, SLICES, DEVICE_CLASSES, ...(watchesPods ? [PODS] : [])].flatMap((each) =>
      may({ resource: each }, "list", "watch"),
    ),
    ...may({ resource: EVENTS }, "create"),
    ...(elects
      ? [
          ...may({ resource: LEASES, namespace }, "create"),
          ...may({ resource: LEASES, namespace, name: LEASE_NAME }, "get", "update"),
        ]
      : []),
  ];
}

export async function checkPermissions(client: KubeClient, install: Install, namespace: string): Promise<Result> {
  const user = `system:serviceaccount:${namespace}:${install.serviceAccount}`;
  const groups = ["system:serviceaccounts", `system:serviceaccounts:${namespace}`, "system:authenticated"];
  const lacking: string[] = [];
  for (const need of neededBy(install, namespace)) {
    const resourceAttributes = { ...need, group: need.resource.group, resource: need.resource.plural };
    const review = await client.json<{ status: { allowed: boolean } }>({
      verb: "create",
      resource: REVIEWS,
      body: { spec: { user, groups, resourceAttributes } },
    });
    if (!review.status.allowed) lacking.push(`${need.verb} ${resourceName(need)}`);
  }
  return lacking.length === 0
    ? passed("permissions", `${user} may do all that the controller needs`)
    : failed(
        "permissions",
        `${user} may not ${lacking.join(", ")}`,
        `${REINSTALL} and rbac.create=true, or add these to its role`,
      );
}
