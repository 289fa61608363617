// Starts the contenders, on the image's Node. Progress is read from their logs, as a watch would itself load the server.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { NO_CONFIG, restock, startOperator } from "../harness/operator.ts";
import { start, stop } from "../harness/processes.ts";
import { node24 } from "../harness/tools.ts";
import { eventually } from "../harness/wait.ts";
import { LONG, timed } from "./measure.ts";

export const REPAIRED = "restored a resource";

/** Counts a process's log lines by what they say. */
function follow(child) {
  const counts = new Map([REPAIRED, "listed a node", "listed nodes", "listed pods"].map((phrase) => [phrase, 0]));
  const progress = new EventEmitter().setMaxListeners(0);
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
  const contender = {
    count: (phrase) => counts.get(phrase),
    reaches: async (phrase, count) =>
      counts.get(phrase) >= count ||
      once(progress, `${phrase} ${count}`, { signal: AbortSignal.timeout(LONG.timeoutMs) }),
    /** From sending a change until this many nodes are repaired. */
    timeRepairs: (nodes, change) =>
      timed(child.pid, () => Promise.all([contender.reaches(REPAIRED, contender.count(REPAIRED) + nodes), change()])),
    peakMiB: () => /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))[1] / 1024,
    stop: () => stop(child),
  };
  return contender;
}

/** restock with its default flags. */
export async function startRestock({ cluster, program = undefined }) {
  const operator = await startOperator(cluster, { node: node24(), program, ready: false, keepLogs: false });
  const isIdle = async () => (await operator.metric('workqueue_depth{name="nodes"}')) === 0;
  const hasPods = async () => (await operator.metric('restock_watch_last_sync_timestamp_seconds{kind="Pod"}')) > 0;
  return {
    ...operator,
    ...follow(operator.child),
    /** Waits until it has planned every node with its pods, and its last requests have been answered. */
    async settled() {
      await operator.ready();
      await eventually(hasPods, LONG);
      let plans = -1;
      await eventually(async () => {
        const before = plans;
        plans = await operator.metric("restock_plans_total");
        return plans === before && isIdle();
      }, LONG);
    },
  };
}

/** How long a command takes, with its start-up. It must succeed, and its notes must say `expected`. */
export async function timeCommand({ cluster, program }, args, expected) {
  const options = { node: node24(), program };
  const startedAt = performance.now();
  const { code, stderr } = await restock(cluster.kubeconfig, args, options);
  if (code !== 0 || !stderr.includes(expected)) throw new Error(`${args[0]} exited with ${code}: ${stderr}`);
  return performance.now() - startedAt;
}

export async function startBaseline({ cluster, nodes }) {
  const env = { ...NO_CONFIG, KUBECONFIG: cluster.kubeconfigFor("restock") };
  const contender = follow(start(node24(), ["bench/baseline.cjs"], { env }));
  await contender.reaches("listed a node", nodes);
  return contender;
}
