import { type Install, PART_OF_RESTOCK } from "../../install.ts";
import { failed, passed, type Result } from "./result.ts";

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
