// Starts restock on the image's Node. Progress is read from its log, as a watch would itself load the server.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { startOperator } from "../harness/operator.ts";
import { stop } from "../harness/processes.ts";
import { node24 } from "../harness/tools.ts";
import { eventually } from "../harness/wait.ts";
import { LONG, timed } from "./measure.ts";

export const REPAIRED = "restored a resource";
const PROFILER = "switched the profiler";

/** Counts a process's log lines by what they say. */
function follow(child) {
  const counts = new Map([REPAIRED, PROFILER, "listed nodes", "listed pods"].map((phrase) => [phrase, 0]));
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

export async function startRestock({
  cluster,
  program = undefined,
  profile = undefined,
  args = [],
  asPackage = false,
}) {
  const profiler = profile && new URL(`profiler.js?${new URLSearchParams({ file: profile })}`, import.meta.url);
  const nodeFlags = profiler ? ["--import", profiler.href] : [];
  const operator = await startOperator(cluster, {
    ...(asPackage ? { heapFlags: [] } : { node: node24() }),
    nodeFlags,
    program,
    args,
    ready: false,
    keepLogs: false,
  });
  const followed = follow(operator.child);
  const switchProfiler = () =>
    profile && operator.child.kill("SIGUSR2") && followed.reaches(PROFILER, followed.count(PROFILER) + 1);
  const isIdle = async () => (await operator.metric('workqueue_depth{name="nodes"}')) === 0;
  const hasPods = async () => (await operator.metric('restock_watch_last_sync_timestamp_seconds{kind="Pod"}')) > 0;
  return {
    ...operator,
    ...followed,
    /** Runs `work`. With a `profile`, that file then shows where restock's CPU went meanwhile. */
    async profiled(work) {
      await switchProfiler();
      const result = await work();
      await switchProfiler();
      return result;
    },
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
