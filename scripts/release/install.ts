import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHART, mustHelm, set } from "../../harness/helm.ts";
import { manifest, optionsOf, step } from "./common.ts";

const { out, image, digest } = optionsOf(
  step("Writes crd.yaml and the install*.yaml files: the chart with its defaults, for kubectl apply.")
    .requiredOption("--image <repository>", "where the image was pushed")
    .option("--digest <digest>", "pins the image, in place of the version's tag", ""),
);

// A file cannot ask the cluster which API the guard should use, so there is one for each answer.
const MANIFESTS = [
  { file: "install.yaml", clusters: "Kubernetes 1.36 or later", flags: ["--kube-version=1.36.0"] },
  {
    file: "install-beta-guard.yaml",
    clusters: "Kubernetes 1.34 or 1.35 with MutatingAdmissionPolicy turned on",
    flags: ["--kube-version=1.34.0", "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"],
  },
  {
    file: "install-no-guard.yaml",
    clusters: "a cluster without MutatingAdmissionPolicy",
    flags: ["--kube-version=1.30.0"],
  },
];
const HELM_LABELS = /^ +(app\.kubernetes\.io\/managed-by|helm\.sh\/chart): .*\n/gm;

for (const { file, clusters, flags } of MANIFESTS) {
  const rendered = await mustHelm(undefined, [
    ...["template", "restock", CHART, "--namespace=restock", ...flags],
    ...set({ "image.repository": image, "image.digest": digest }),
  ]);
  // In a file of its own, the CRD outlasts any number of kubectl delete -f, and so do the policies.
  const documents = rendered.replace(HELM_LABELS, "").split(/^(?=---$)/m);
  const crd = documents.find((text) => /^kind: CustomResourceDefinition$/m.test(text)) ?? "";
  writeFileSync(
    join(out, "crd.yaml"),
    `# The CRD of restock ${manifest.version}. Deleting it deletes every policy.\n${crd}`,
  );
  const others = MANIFESTS.filter((other) => other.file !== file);
  writeFileSync(
    join(out, file),
    `# restock ${manifest.version} with the chart's defaults, for ${clusters}.
${others.map((other) => `# For ${other.clusters}, use ${other.file}.`).join("\n")}
# Apply crd.yaml too. It is a file of its own, so that deleting this one keeps your policies.
apiVersion: v1
kind: Namespace
metadata:
  name: restock
${documents.filter((text) => text !== crd).join("")}`,
  );
}
