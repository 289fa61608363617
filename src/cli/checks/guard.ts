import type { KubeClient } from "../../kube/client.ts";
import { tolerate } from "../../kube/errors.ts";
import { list } from "../../kube/list.ts";
import { resource } from "../../kube/resources.ts";
import { type Install, PART_OF_RESTOCK } from "./install.ts";
import { failed, passed, REINSTALL, type Result } from "./result.ts";

const GROUP = "admissionregistration.k8s.io";
const POLICIES = resource("MutatingAdmissionPolicy", "mutatingadmissionpolicies", GROUP, "v1beta1");
const BINDINGS = resource("MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", GROUP, "v1beta1");

const SUFFIXES = ["-keep-advertised", "-strip-on-boot"];

export async function checkGuard(client: KubeClient, { expectsGuard }: Install): Promise<Result> {
  const query = { labelSelector: PART_OF_RESTOCK };
  const policies = await list(
    client,
    { resource: POLICIES, query },
    (raw: { metadata: { name: string } }) => raw.metadata.name,
  ).catch(tolerate(404));
  if (!expectsGuard) {
    return passed(
      "guard",
      policies
        ? "off, though the cluster could run it (guard.enabled=true)"
        : "off; the cluster does not serve MutatingAdmissionPolicy",
    );
  }
  if (!policies)
    return failed(
      "guard",
      "the cluster no longer serves MutatingAdmissionPolicy",
      "turn that API on, or upgrade with guard.enabled=false",
    );
  const bound = await list(
    client,
    { resource: BINDINGS, query },
    (raw: { spec: { policyName: string } }) => raw.spec.policyName,
  );
  const lacking = SUFFIXES.filter(
    (suffix) => !policies.items.some((name) => name.endsWith(suffix) && bound.items.includes(name)),
  );
  return lacking.length === 0
    ? passed("guard", "both admission policies are installed and bound")
    : failed("guard", `the admission policy *${lacking.join(" and *")} is missing or not bound`, REINSTALL);
}
