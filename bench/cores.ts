// The API server and etcd get one core, and each contender the other, as if they had machines of their own.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

const allowed = /Cpus_allowed_list:\s+(\S+)/.exec(readFileSync("/proc/self/status", "utf8"))[1];
const cores = allowed.split(",").flatMap((span) => {
  const [first, last = first] = span.split("-").map(Number);
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
});
if (cores.length < 2) throw new Error(`the benchmark needs two cores, and may use only core ${allowed}`);

// The first and the second are the likeliest not to be two threads of one core.
export const [SERVER_CORE, CONTENDER_CORE] = cores;

export const pin = (pid, ...to) => execFileSync("taskset", ["--all-tasks", "--cpu-list", "--pid", to.join(), `${pid}`]);

/** What `work` starts stays on these cores, and sizes its threads for them. This process returns to the contenders'. */
export async function startingOn(to, work) {
  pin(process.pid, ...to);
  try {
    return await work();
  } finally {
    pin(process.pid, CONTENDER_CORE);
  }
}

/** The CPU time that a process has had so far, in user code and in the kernel. Linux counts it in hundredths of a second. */
export function cpuMs(pid) {
  const [user, kernel] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ").slice(11).map(Number);
  return (user + kernel) * 10;
}
