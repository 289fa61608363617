import { cpuMs } from "./cores.ts";
import { range } from "./fleet.ts";

export const LONG = { timeoutMs: 600_000, everyMs: 250 };

/** How long `work` takes, and how much CPU the process has meanwhile. */
export async function timed(pid, work) {
  const [startedAt, cpuBefore] = [performance.now(), cpuMs(pid)];
  await work();
  return { ms: performance.now() - startedAt, cpuMs: cpuMs(pid) - cpuBefore };
}

/** Runs `work`, and tells stderr what came of it. */
export async function step(name, work) {
  const result = await work();
  const brief = (_, value) => (typeof value === "number" ? Math.round(value * 100) / 100 : value);
  console.error(`${(performance.now() / 1000).toFixed(0).padStart(4)} s ${name}`, JSON.stringify(result, brief) ?? "");
  return result;
}

/** Runs the measurements in turn, and backwards in every other round, so that a drift of the machine favours none. */
export async function alternate(rounds, measurements) {
  const results = [];
  for (const index of range(rounds)) {
    const entries = Object.entries(measurements);
    const round = {};
    for (const [name, measure] of index % 2 ? entries.reverse() : entries) round[name] = await step(name, measure);
    results.push(round);
  }
  return results;
}

/** How many writes to Nodes the API server has counted so far. */
export async function nodeWrites(api) {
  const series = /^apiserver_request_total\{.*resource="nodes",scope=.*verb="(?:PATCH|POST|PUT)".* (\S+)$/gm;
  return [...(await api.get("/metrics")).matchAll(series)].reduce((sum, [, count]) => sum + Number(count), 0);
}
