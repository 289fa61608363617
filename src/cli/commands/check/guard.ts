// Whether the guard is installed wherever it can be.

import type { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import type { Node } from "../../../model/node.ts";
import type { Fleet } from "../../fleet.ts";
import { GATE_NEW_NODES, type Install } from "../../install.ts";
import { ADMISSION, listBound, MUTATING } from "./admission-policies.ts";
import { proveGuard } from "./guard-proofs.ts";
import { failed, passed, REINSTALL, type Result } from "./result.ts";

const NEW_NODE = "-new-node";
const SUFFIXES = ["-keep-advertised", "-strip-on-boot", NEW_NODE];

const serves = async (client: KubeClient, version: string | undefined): Promise<boolean> =>
  (await client.bytes({ verb: "list", resource: MUTATING[0], version, query: { limit: "1" } }).catch(tolerate(404))) !==
  undefined;

/** Helm reads its record of a release before it upgrades or uninstalls it, and stops at an API that has gone. */
const helmIsStuck = (release: string, namespace: string): Result =>
  failed(
    "guard",
    "it was installed with an API version that the cluster no longer has, so Helm refuses to upgrade or uninstall restock",
    "drop Helm's history of the release and install it again over the running objects, with your chart as CHART: " +
      `helm get values ${release} -n ${namespace} -o yaml > restock-values.yaml && ` +
      `kubectl delete secret -n ${namespace} -l owner=helm,name=${release} && ` +
      `helm install ${release} CHART -n ${namespace} -f restock-values.yaml --set guard.enabled=auto`,
  );

function withoutApi({ expectsGuard, guardSetting, guardVersion, gatesNewNodes }: Install): Result {
  if (gatesNewNodes)
    return failed(
      "guard",
      "guard.gateNewNodes is set, but the guard is off, so new nodes are not gated",
      "turn MutatingAdmissionPolicy on and upgrade, or unset guard.gateNewNodes and have kubelets register the taint",
    );
  // A manifest for a newer Kubernetes installs all but the guard on an older one, so nothing was lost.
  return !expectsGuard || (guardSetting === "auto" && guardVersion === "v1")
    ? passed("guard", "off; the cluster has no MutatingAdmissionPolicy API")
    : failed(
        "guard",
        "the cluster no longer has the MutatingAdmissionPolicy API",
        "turn that API on, or apply install-no-guard.yaml, or render the chart with guard.enabled=false",
      );
}

const howToInstall = ({ helmRelease }: Install, version: string): string =>
  helmRelease
    ? REINSTALL
    : `apply this release's ${version === "v1" ? "install.yaml" : "install-beta-guard.yaml"}, ` +
      `or render the chart with --api-versions ${ADMISSION}/${version}/MutatingAdmissionPolicy`;

export async function checkGuard(
  client: KubeClient,
  install: Install,
  nodes: readonly Node[],
  policies: Fleet,
): Promise<Result[]> {
  const { namespace, helmRelease, expectsGuard, guardSetting, guardVersion, gatesNewNodes } = install;
  if (guardSetting === "false") return [passed("guard", "off, because guard.enabled is false")];
  const bound = await listBound(client, MUTATING).catch(tolerate(404));
  if (helmRelease && expectsGuard && !(await serves(client, guardVersion ?? bound?.version)))
    return [helmIsStuck(helmRelease, namespace)];
  if (!bound) return [withoutApi(install)];

  const fix = howToInstall(install, bound.version);
  const lacking = SUFFIXES.filter((suffix) => !bound.items.some(({ name }) => name.endsWith(suffix)));
  if (lacking.length === SUFFIXES.length)
    return [failed("guard", "it is not installed, though the cluster can run it and guard.enabled is not false", fix)];
  if (lacking.length > 0)
    return [failed("guard", `the admission policy *${lacking.join(" and *")} is missing or not bound`, fix)];
  const gates = bound.items.some(({ annotations }) => annotations[GATE_NEW_NODES] === "true");
  if (gates !== gatesNewNodes)
    return [failed("guard", `the admission policy *${NEW_NODE} does not match the value of guard.gateNewNodes`, fix)];
  return [
    passed("guard", `its admission policies are installed and bound${gates ? ", and gate new nodes" : ""}`),
    ...(await proveGuard(client, nodes, policies, gates)),
  ];
}
