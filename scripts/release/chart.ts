import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseDocument } from "yaml";
import { CHART, mustHelm } from "../../harness/helm.ts";
import { scratchFolder } from "../../harness/processes.ts";
import { optionsOf, step } from "./common.ts";

const { out, image, digest, runbooks } = optionsOf(
  step("Packages the chart, naming this release's image by its digest.")
    .requiredOption("--image <repository>", "where the image was pushed")
    .requiredOption("--digest <digest>", "the image's digest")
    .requiredOption("--runbooks <url>", "where this release's docs/troubleshooting.md can be read"),
);

const folder = join(scratchFolder(), "restock");
cpSync(CHART, folder, { recursive: true });
for (const [file, path, value] of [
  ["values.yaml", ["image", "repository"], image],
  ["values.yaml", ["prometheusRule", "runbookUrl"], runbooks],
  // Not in the values, where it would override the tag or the mirror that a user sets.
  ["Chart.yaml", ["annotations", "restock.dev/image"], `${image}@${digest}`],
]) {
  const document = parseDocument(readFileSync(join(folder, file), "utf8"));
  document.setIn(path, value);
  writeFileSync(join(folder, file), document.toString({ lineWidth: 0 }));
}
await mustHelm(undefined, ["package", folder, "--destination", out]);
