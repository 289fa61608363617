// Shares seeds out among isolated machines, each of which is a process of its own.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { start } from "../processes.ts";
import { containerRuntime, helm, kubernetes } from "../tools.ts";

const WORKER = fileURLToPath(new URL("worker.ts", import.meta.url));

/** A kubelet can panic when several containers ask for devices as a plugin registers. Such a play shows nothing. */
const TRIES = 3;

/**
 * Gives a result for each seed: `{seed, seconds}`, with `{starts, failures, totals}`; or `{error}` if it broke off; or
 * `{panic}` if the kubelet panicked at every try. Without `compare`, no history is played again without restock.
 * With `hold`, no kubelet admits its pods before the stand-in has answered.
 */
export async function runTrial({ seeds, program, jobs = 1, compare = true, hold = false, onResult = () => {} }) {
  // Fetched up front, since the machines have no network.
  kubernetes("kubelet");
  containerRuntime();
  helm();
  const queue = [...seeds];
  const results = [];

  const panics = [];

  /** Gives whether the machine answered at all. */
  async function playOnNewMachine() {
    const worker = start(process.execPath, ["--import=tsx", WORKER, program, String(compare), String(hold)], {
      stdio: ["pipe", "pipe", "inherit"],
    });
    const exited = once(worker, "exit");
    const next = () => (queue.length > 0 ? worker.stdin.write(`${queue.shift()}\n`) : worker.stdin.end());
    let hasAnswered = false;
    next();
    for await (const line of createInterface({ input: worker.stdout })) {
      const result = JSON.parse(line);
      hasAnswered = true;
      if (result.panic) panics.push(result.seed);
      const count = panics.filter((seed) => seed === result.seed).length;
      if (result.panic && count < TRIES) queue.unshift(result.seed);
      else {
        results.push({
          failures: [],
          ...result,
          totals: { ...result.totals, "plays void, as the kubelet panicked": count },
        });
        onResult(results.at(-1));
      }
      if (result.starts) next();
    }
    await exited;
    return hasAnswered;
  }

  async function job() {
    while (queue.length > 0 && (await playOnNewMachine()));
  }

  await Promise.all(Array.from({ length: Math.min(jobs, seeds.length) }, job));
  for (const seed of seeds.filter((seed) => results.every((result) => result.seed !== seed))) {
    results.push({ seed, seconds: 0, error: "its machine ended without an answer" });
    onResult(results.at(-1));
  }
  return results;
}
