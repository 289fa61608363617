// npm run soak -- [--seed=1] [--steps=10000] [--program=dist/restock.js]
import { parseArgs } from "node:util";
import { BUNDLE } from "../harness/operator.ts";
import { growthPerStep, MOST_BYTES_A_STEP } from "../harness/soak/memory.ts";
import { soak } from "../harness/soak/soak.ts";

const { values } = parseArgs({
  options: {
    seed: { type: "string", default: "1" },
    steps: { type: "string", default: "10000" },
    program: { type: "string", default: BUNDLE },
  },
});
const { faults, counts, memory } = await soak({ ...values, steps: Number(values.steps), nodes: 100 });

const growth = growthPerStep(memory);
if (!(growth <= MOST_BYTES_A_STEP)) faults.push(growth ? "the operator leaks memory" : "too few steps to judge memory");
console.table(counts);
const inMiB = ([, bytes] = []) => (bytes / 2 ** 20).toFixed(1);
console.log(
  `Live heap: ${inMiB(memory[0])} MiB, then ${inMiB(memory.at(-1))}; ${Math.round(growth)} bytes a step at the end.`,
);
console.log(faults.length > 0 ? faults.join("\n") : "The oracle found no fault.");
process.exit(faults.length > 0 ? 1 : 0);
