import type { V1ValidatingAdmissionPolicyBinding } from "@kubernetes/client-node";
import type { KubeClient } from "../../../kube/client.ts";
import { tolerate } from "../../../kube/errors.ts";
import { list } from "../../../kube/list.ts";
import { resource } from "../../../kube/resources.ts";
import type { Raw } from "../../../model/wire.ts";
import { GATE_NEW_NODES, type Install, PART_OF_RESTOCK } from "../../install.ts";
import { failed, passed, REINSTALL, type Result } from "./result.ts";

const GROUP = "admissionregistration.k8s.io";
const MUTATING = [
  resource("MutatingAdmissionPolicy", "mutatingadmissionpolicies", GROUP, "v1beta1"),
  resource("MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", GROUP, "v1beta1"),
] as const;
const VALIDATING = [
  resource("ValidatingAdmissionPolicy", "validatingadmissionpolicies", GROUP),
  resource("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", GROUP),
] as const;

const NEW_NODE = "-new-node";
const SUFFIXES = ["-keep-advertised", "-strip-on-boot", NEW_NODE];

/** A mutating policy's binding has the same `policyName`, and no actions. */
type RawBinding = Raw<V1ValidatingAdmissionPolicyBinding>;

/** The chart's admission policies that have a binding. */
async function listBound(client: KubeClient, [policies, bindings]: typeof MUTATING) {
  const query = { labelSelector: PART_OF_RESTOCK };
  const installed = await list(client, { resource: policies, query }, (raw: Raw<object>) => raw.metadata);
  const bound = await list(client, { resource: bindings, query }, ({ spec = {} }: RawBinding) => spec);
  return installed.items.flatMap(({ name, annotations = {} }) =>
    bound.items
      .filter(({ policyName }) => policyName === name)
      .map(({ validationActions = [] }) => ({ name, annotations, actions: validationActions })),
  );
}

export async function checkGuard(client: KubeClient, { expectsGuard, gatesNewNodes }: Install): Promise<Result> {
  const bound = await listBound(client, MUTATING).catch(tolerate(404));
  if (!expectsGuard && gatesNewNodes)
    return failed(
      "guard",
      "guard.gateNewNodes is set, but the guard is off, so new nodes are not gated",
      "turn MutatingAdmissionPolicy on and upgrade with guard.enabled=true, or unset it and have kubelets register the taint",
    );
  if (!expectsGuard) {
    return passed(
      "guard",
      bound
        ? "off, though the cluster could run it (guard.enabled=true)"
        : "off; the cluster does not serve MutatingAdmissionPolicy",
    );
  }
  if (!bound)
    return failed(
      "guard",
      "the cluster no longer serves MutatingAdmissionPolicy",
      "turn that API on, or upgrade with guard.enabled=false",
    );
  const lacking = SUFFIXES.filter((suffix) => !bound.some(({ name }) => name.endsWith(suffix)));
  if (lacking.length > 0)
    return failed("guard", `the admission policy *${lacking.join(" and *")} is missing or not bound`, REINSTALL);
  const gates = bound.some(({ annotations }) => annotations[GATE_NEW_NODES] === "true");
  if (gates !== gatesNewNodes)
    return failed("guard", `the admission policy *${NEW_NODE} does not follow guard.gateNewNodes`, REINSTALL);
  return passed("guard", `its admission policies are installed and bound${gates ? ", and gate new nodes" : ""}`);
}

export async function checkLabelGuard(client: KubeClient, { labelGuardAction, watchesPods }: Install): Promise<Result> {
  const check = "label-guard";
  if (labelGuardAction === "None") return passed(check, watchesPods ? "off" : "off; restock does not watch pods");
  if (!watchesPods)
    return failed(
      check,
      "it is installed, but restock runs with --watch-pods=false and so lists no label for it",
      "take that flag out of extraArgs, or upgrade with watchPods=false",
    );
  const bound = await listBound(client, VALIDATING).catch(tolerate(403));
  if (!bound) return passed(check, "not checked; you may not list ValidatingAdmissionPolicies and their bindings");
  const denies = labelGuardAction === "Deny";
  const suffixFor = (action: string) => `-${action.toLowerCase()}-labels-in-use`;
  const lacking = (denies ? ["Warn", "Deny"] : ["Warn"]).find(
    (action) => !bound.some(({ name, actions }) => name.endsWith(suffixFor(action)) && actions.includes(action)),
  );
  return lacking
    ? failed(check, `the admission policy *${suffixFor(lacking)} is missing or not bound to ${lacking}`, REINSTALL)
    : passed(check, `it ${denies ? "denies" : "warns of"} a change to a label that running pods require`);
}
