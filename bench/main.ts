// npm run bench -- [--parts=repair,...] [--nodes=5000] [--pods=50000] [--rounds=2] [--program=BUNDLE]
//                  [--save=FILE] [--against=FILE] [--chart=FILE]
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { lane } from "../harness/lanes.ts";
import { node24 } from "../harness/tools.ts";
import { readOptions } from "./options.ts";
import { PARTS } from "./parts.ts";
import { chart, table } from "./report.ts";

const all = Object.keys(PARTS);
const files = { program: undefined, save: undefined, against: undefined, chart: undefined };
const options = readOptions({ parts: all.join(), nodes: 5000, pods: 50_000, rounds: 2, ...files });
const parts = options.parts.split(",");
const unknown = parts.find((part) => !all.includes(part));
if (unknown !== undefined) throw new Error(`there is no part "${unknown}"; there are ${all.join(", ")}`);
if (options.nodes < 1250) throw new Error("--nodes must be at least 1250: the smallest fleet needs 500");
if (options.rounds * options.pods === 0) throw new Error("--rounds and --pods must be at least 1");
const otherRun = options.against && JSON.parse(readFileSync(options.against, "utf8"));

const rows = [];
for (const part of parts) {
  rows.push(...(await PARTS[part](options)));
  if (options.save) writeFileSync(options.save, JSON.stringify(rows));
}

const node = execFileSync(node24(), ["--version"], { encoding: "utf8" }).trim();
console.log(`${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${node}, Kubernetes ${lane.name}\n`);
console.log(table(rows, otherRun));
const drawn = rows.find((row) => row.chart);
if (options.chart && drawn) writeFileSync(options.chart, chart(drawn.chart));
process.exit(0);
