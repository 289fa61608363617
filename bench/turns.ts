// A shared machine's speed drifts by a fifth from one minute to the next, so long runs alternate within the second.
import { setTimeout } from "node:timers/promises";

const TURN_MS = 500;

/**
 * Runs contenders that each have a cluster of their own, in turns. While one runs, the others and their servers are
 * stopped. Each is `{ cluster, pid, run }`, and gets the sum of its turns.
 */
export async function inTurns(contenders) {
  const all = contenders.map((each) => ({ ...each, ms: 0, done: undefined }));
  const signal = ({ cluster, pid }, name) => {
    for (const each of [pid, ...cluster.pids()]) process.kill(each, name);
  };
  for (const each of all) signal(each, "SIGSTOP");
  try {
    for (const queue = [...all]; queue.length > 0; ) {
      const next = queue.shift();
      const startedAt = performance.now();
      signal(next, "SIGCONT");
      next.done ??= next.run().then(() => true);
      if (!(await Promise.race([next.done, setTimeout(TURN_MS, false)]))) queue.push(next);
      signal(next, "SIGSTOP");
      next.ms += performance.now() - startedAt;
    }
    return all.map(({ ms }) => ms);
  } finally {
    for (const each of all) signal(each, "SIGCONT");
  }
}
