// npm run soak -- [--seed=1] [--steps=10000] [--program=dist/restock.js]
import { parseArgs } from "node:util";
import { BUNDLE } from "../harness/operator.ts";
import { growthPerStep, LEAST_STEPS, MOST_BYTES_A_STEP } from "../harness/soak/memory.ts";
import { soak } from "../harness/soak/soak.ts";

const { values } = parseArgs({
  options: {
    seed: { type: "string", default: "1" },
    steps: { type: "string", default: "10000" },
    program: { type: "string", default: BUNDLE },
  },
});
const steps = Number(values.steps);
const { faults, counts, memory } = await soak({ ...values, steps, nodes: 100 });

console.table(counts);
if (steps >= LEAST_STEPS) {
  const growth = growthPerStep(memory);
  const [first, last] = [memory[0], memory.at(-1)].map(([, bytes]) => (bytes / 2 ** 20).toFixed(1));
  console.log(`Live heap: ${first} MiB, then ${last}; ${Math.round(growth)} bytes a step at the end.`);
  if (!(growth <= MOST_BYTES_A_STEP)) faults.push("the operator leaks memory");
} else console.log(`Memory was not judged: that takes at least ${LEAST_STEPS} steps.`);
console.log(faults.length > 0 ? faults.join("\n") : "The oracle found no fault.");
process.exit(faults.length > 0 ? 1 : 0);
