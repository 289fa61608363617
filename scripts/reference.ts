// Fills in the tables of docs/reference from the schema, the commands and the metrics. Each stands between
// `<!-- generated: NAME -->` and `<!-- end -->`. With --check, only says whether they are current.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createMetrics } from "../src/telemetry/metrics.ts";
import { specTable, statusTable } from "./reference/fields.ts";
import { commandSections, sharedFlagsTable } from "./reference/flags.ts";
import { code, sentence, table } from "./reference/table.ts";

const metricsTable = () =>
  table(
    ["Metric", "Meaning"],
    createMetrics()
      .registry.getMetricsAsArray()
      .filter(({ name }) => name.startsWith("restock_"))
      .map(({ name, labelNames, help }) => [
        code(labelNames.length > 0 ? `${name}{${labelNames}}` : name),
        sentence(help),
      ]),
  );

const PARTS = {
  ...commandSections,
  "shared-flags": sharedFlagsTable,
  "spec-fields": specTable,
  "status-fields": statusTable,
  metrics: metricsTable,
};

const unused = new Set(Object.keys(PARTS));
for (const path of readdirSync("docs/reference").map((file) => `docs/reference/${file}`)) {
  const text = readFileSync(path, "utf8");
  const filled = text.replace(/<!-- generated: (\S+) -->.*?<!-- end -->/gs, (_, name) => {
    if (!unused.delete(name)) throw new Error(`${path} asks for "${name}", which is unknown or already shown`);
    return `<!-- generated: ${name} -->\n${PARTS[name]()}\n\n<!-- end -->`;
  });
  if (filled === text) continue;
  if (!process.argv.includes("--check")) writeFileSync(path, filled);
  else {
    console.error(`${path} is out of date; run \`npm run reference\``);
    process.exitCode = 1;
  }
}
if (unused.size > 0) throw new Error(`no page of docs/reference shows: ${[...unused].join(", ")}`);
