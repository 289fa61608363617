// npm run bench -- [--parts=time,cpu,rest,pods,package,large,admission,commands,small,binary] [--nodes=5000] [--pods=50000]
//                  [--rounds=2] [--program=BUNDLE] [--profile=FILE] [--prepare]
// Prints the table of docs/performance.md. It needs Linux, two idle cores and taskset. --prepare only makes the fleets,
// which are kept in ~/.cache/restock. --program measures another bundle. --profile writes a CPU profile of `cpu` or `rest`.
import { execFileSync } from "node:child_process";
import { cpus, totalmem } from "node:os";
import { lane } from "../harness/lanes.ts";
import { node24 } from "../harness/tools.ts";
import { keptFleet } from "./fixture.ts";
import { readOptions } from "./options.ts";
import { PARTS } from "./parts.ts";
import { HEAD } from "./report.ts";

const all = Object.keys(PARTS);
const options = readOptions({
  parts: all.join(),
  nodes: 5000,
  pods: 50_000,
  rounds: 2,
  program: undefined,
  profile: undefined,
  prepare: false,
});
const names = options.parts.split(",");
const unknown = names.find((name) => !all.includes(name));
if (unknown !== undefined) throw new Error(`there is no part "${unknown}"; there are ${all.join(", ")}`);
for (const flag of ["nodes", "rounds"]) if (options[flag] === 0) throw new Error(`--${flag} must be at least 1`);
if (options.profile && !["cpu", "rest"].includes(options.parts))
  throw new Error("--profile needs --parts=cpu or --parts=rest");

const parts = names.map((name) => ({ ...PARTS[name], settings: { ...options, ...PARTS[name].fleet(options) } }));
for (const { settings } of parts) await keptFleet(settings);
if (options.prepare) process.exit(0);

const node = execFileSync(node24(), ["--version"], { encoding: "utf8" }).trim();
console.log(`${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${node}, Kubernetes ${lane.name}\n`);
if (options.profile) console.log("The profiler adds to restock's CPU and memory, so these figures are too high.\n");
console.log(HEAD);
for (const { run, settings } of parts) for (const row of await run(settings)) console.log(row);
process.exit(0);
