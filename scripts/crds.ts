// Writes the CRD from the schema. With --check, only says whether the written copies are current.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { stringify } from "yaml";
import { customResourceDefinition } from "../src/api/crd.ts";

// A chart can read only files inside itself.
const COPIES = ["crds/noderesourcepolicies.yaml", "charts/restock/files/crd.yaml"];

const yaml = stringify(customResourceDefinition(), { lineWidth: 0, aliasDuplicateObjects: false, version: "1.1" });
const text = `# Generated from src/api by \`npm run crds\`. Do not edit.\n${yaml}`;

for (const path of COPIES) {
  if (!process.argv.includes("--check")) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
  } else if (!existsSync(path) || readFileSync(path, "utf8") !== text) {
    console.error(`${path} does not match the schema; run \`npm run crds\``);
    process.exitCode = 1;
  }
}
