import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHART, mustHelm, set } from "../../harness/helm.ts";
import { manifest, optionsOf, step } from "./common.ts";

const { out, image, digest } = optionsOf(
  step("Writes install.yaml: the chart with its defaults, for kubectl apply.")
    .requiredOption("--image <repository>", "where the image was pushed")
    .option("--digest <digest>", "pins the image, in place of the version's tag", ""),
);

// Rendered for the oldest Kubernetes that is supported, so that it applies to all.
const rendered = await mustHelm(undefined, [
  ...["template", "restock", CHART, "--namespace=restock", "--kube-version=1.30.0"],
  ...set({ "image.repository": image, "image.digest": digest }),
]);
const HELM_LABELS = /^ +(app\.kubernetes\.io\/managed-by|helm\.sh\/chart): .*\n/gm;

writeFileSync(
  join(out, "install.yaml"),
  `# restock ${manifest.version}, with the chart's defaults and without the guard's mutating policies.
# Deleting these objects deletes the CRD, and every policy with it.
apiVersion: v1
kind: Namespace
metadata:
  name: restock
${rendered.replace(HELM_LABELS, "")}`,
);
