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
  const brief = (_, value) => {
    if (Array.isArray(value) && value.length > 5) return `${value.length} values`;
    return typeof value === "number" ? Math.round(value * 100) / 100 : value;
  };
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

/** The writes that the API server has counted so far. */
export async function countWrites(api) {
  const counts = { nodes: 0, events: 0, noderesourcepolicies: 0 };
  for (const line of (await api.get("/metrics")).split("\n")) {
    const [, resource, subresource, count] =
      /^apiserver_request_total\{.*resource="(\w+)",scope=.*subresource="(\w*)",verb="(?:PATCH|POST|PUT)".* (\S+)$/.exec(
        line,
      ) ?? [];
    if (resource in counts && (resource !== "noderesourcepolicies" || subresource === "status"))
      counts[resource] += Number(count);
  }
  return counts;
}

export const writesSince = async (api, before) =>
  Object.fromEntries(Object.entries(await countWrites(api)).map(([kind, count]) => [kind, count - before[kind]]));
