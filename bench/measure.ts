// Starts the contenders and times them. Progress is read from their logs, as a watch would itself load the server.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { NODES } from "../harness/api.ts";
import { DONGLE, valueIn } from "../harness/objects.ts";
import { NO_CONFIG, startOperator } from "../harness/operator.ts";
import { start, stop } from "../harness/processes.ts";
import { eventually } from "../harness/wait.ts";

export const LONG = { timeoutMs: 240_000, everyMs: 250 };

/** Counts a process's log lines by what they say. */
function follow(child) {
  const counts = new Map(
    ["restored a resource", "listed a node", "listed nodes", "listed pods"].map((phrase) => [phrase, 0]),
  );
  const progress = new EventEmitter();
  let last = "";
  child.on("close", () => progress.listenerCount("error") && progress.emit("error", new Error(`it ended: ${last}`)));
  createInterface({ input: child.stderr }).on("line", (line) => {
    last = (last + line).slice(-2000);
    for (const [phrase, count] of counts) {
      if (!line.includes(phrase)) continue;
      counts.set(phrase, count + 1);
      progress.emit(`${phrase} ${count + 1}`);
    }
  });
  return {
    count: (phrase) => counts.get(phrase),
    reaches: async (phrase, count) =>
      counts.get(phrase) >= count ||
      once(progress, `${phrase} ${count}`, { signal: AbortSignal.timeout(LONG.timeoutMs) }),
    peakMiB: () => /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))[1] / 1024,
    stop: () => stop(child),
  };
}

/** restock with its default flags, once it has planned every node with its pods. */
export async function startRestock(cluster) {
  const operator = await startOperator(cluster, { ready: false, keepLogs: false });
  const contender = { ...operator, ...follow(operator.child) };
  const synced = (kind) => operator.metric(`restock_watch_last_sync_timestamp_seconds{kind="${kind}"}`);
  contender.idle = () => eventually(async () => (await operator.metric('workqueue_depth{name="nodes"}')) === 0, LONG);
  await operator.ready();
  await eventually(async () => (await synced("Pod")) > 0, LONG);
  await contender.idle();
  return contender;
}

export async function startBaseline(cluster, nodes) {
  const contender = follow(
    start(process.execPath, ["bench/baseline.cjs"], {
      env: { ...NO_CONFIG, KUBECONFIG: cluster.kubeconfigFor("restock") },
    }),
  );
  await contender.reaches("listed a node", nodes);
  return contender;
}

/** The time from sending a change until the contender has repaired this many nodes. */
export async function timeRepairs(contender, nodes, change) {
  const done = contender.reaches("restored a resource", contender.count("restored a resource") + nodes);
  const startedAt = performance.now();
  await change();
  await done;
  return performance.now() - startedAt;
}

/** Every node's name and version. It throws unless all have this quantity, so no contender is taken at its word. */
export async function verifiedNodes(api, quantity) {
  return (await api.list(`${NODES}?labelSelector=fleet%3Dbench`)).map((node) => {
    const { name, resourceVersion } = node.metadata;
    if (valueIn(node, DONGLE) !== `${quantity}/${quantity}`)
      throw new Error(`${name} has ${valueIn(node, DONGLE)}, not ${quantity}`);
    return { name, resourceVersion };
  });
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

export const quantile = (samples, share) =>
  samples.toSorted((a, b) => a - b)[Math.min(samples.length - 1, Math.floor(samples.length * share))];
export const median = (samples) => quantile(samples, 0.5);
