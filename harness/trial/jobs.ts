// Shares seeds out among isolated machines, each of which is a process of its own.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { start } from "../processes.ts";
import { containerRuntime, helm, kubernetes } from "../tools.ts";

const WORKER = fileURLToPath(new URL("worker.ts", import.meta.url));

/** Gives a result for each seed: `{seed, seconds}`, with `{starts, failures, totals}` or, if it broke off, `{error}`. */
export async function runTrial({ seeds, program, jobs = 1, onResult = () => {} }) {
  // Fetched up front, since the machines have no network.
  kubernetes("kubelet");
  containerRuntime();
  helm();
  const queue = [...seeds];
  const results = [];

  async function job() {
    const worker = start(process.execPath, ["--import=tsx", WORKER, program], { stdio: ["pipe", "pipe", "inherit"] });
    const exited = once(worker, "exit");
    const next = () => (queue.length > 0 ? worker.stdin.write(`${queue.shift()}\n`) : worker.stdin.end());
    next();
    for await (const line of createInterface({ input: worker.stdout })) {
      results.push(JSON.parse(line));
      onResult(results.at(-1));
      next();
    }
    await exited;
  }

  await Promise.all(Array.from({ length: Math.min(jobs, seeds.length) }, job));
  for (const seed of seeds.filter((seed) => results.every((result) => result.seed !== seed))) {
    results.push({ seed, seconds: 0, error: "its machine ended without an answer" });
    onResult(results.at(-1));
  }
  return results;
}
