// npm run soak -- [--seed=1] [--steps=10000]
import { parseArgs } from "node:util";
import { soak } from "../harness/soak/soak.ts";

/** How much the last quarter of the memory samples may exceed the first, at their medians. */
const MOST_GROWTH = 1.1;

const { values } = parseArgs({
  options: { seed: { type: "string", default: "1" }, steps: { type: "string", default: "10000" } },
});
const samples = [];
const { faults, counts } = await soak({
  seed: values.seed,
  steps: Number(values.steps),
  nodes: 100,
  onMemory: (_, bytes) => samples.push(bytes / 2 ** 20),
});

const quarter = Math.ceil(samples.length / 4);
const [early, late] = [samples.slice(0, quarter), samples.slice(-quarter)].map(
  (part) => part.sort((a, b) => a - b)[part.length >> 1],
);
if (late > early * MOST_GROWTH) faults.push("the operator's memory grew");
console.table(counts);
console.log(`Resident memory: ${early?.toFixed(1)} MiB early, ${late?.toFixed(1)} MiB late.`);
console.log(faults.length > 0 ? faults.join("\n") : "The oracle found no fault.");
process.exit(faults.length > 0 ? 1 : 0);
