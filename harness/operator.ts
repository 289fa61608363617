import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { hasExited, run, start, stop } from "./processes.ts";
import { eventually } from "./wait.ts";

export const BUNDLE = resolve("dist/restock.js");
export const STAND_IN_BUNDLE = resolve("dist/restock-stand-in.js");

/** The flags with which the image starts Node. */
const IMAGE_FLAGS = JSON.parse(/^ENTRYPOINT (.*)/m.exec(readFileSync("Dockerfile", "utf8"))[1]).slice(1, -1);

/** With this, a command that is given no kubeconfig finds none. */
export const NO_CONFIG = { PATH: process.env.PATH, HOME: "/nonexistent" };

/** The environment of a command for which so many seconds have passed. */
export const shiftedEnv = (seconds) => ({
  ...NO_CONFIG,
  NODE_OPTIONS: `--import=${JSON.stringify(resolve("harness/shift-clock.js"))}`,
  CLOCK_SHIFT_SECONDS: String(seconds),
});

/** Runs one of the commands. */
export const restock = (kubeconfig, args, { node = process.execPath, program = BUNDLE, ...options } = {}) =>
  run(node, [program, ...(kubeconfig ? ["--kubeconfig", kubeconfig] : []), ...args], {
    env: NO_CONFIG,
    ...options,
  });

/**
 * Starts `restock run` under the controller's own role. Unless `ready` is false, it waits for /readyz.
 * `clockShiftSeconds` lets time pass, for the API server too. `clockSkewSeconds` makes the operator's own clock wrong.
 */
export async function startOperator(
  cluster,
  {
    args = [],
    kubeconfig = cluster.kubeconfigFor("restock"),
    ready = true,
    clockShiftSeconds = undefined,
    clockSkewSeconds = undefined,
    node = process.execPath,
    program = BUNDLE,
    heapFlags = IMAGE_FLAGS,
    nodeFlags = [],
    keepLogs = true,
  } = {},
) {
  const movesClock = (clockShiftSeconds ?? clockSkewSeconds) !== undefined;
  const shift = movesClock ? ["--import", resolve("harness/shift-clock.js")] : [];
  const addresses = ["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0"];
  const child = start(
    node,
    [...heapFlags, ...nodeFlags, ...shift, program, "run", "--kubeconfig", kubeconfig, ...addresses, ...args],
    {
      env: {
        ...NO_CONFIG,
        CLOCK_SHIFT_SECONDS: String(clockShiftSeconds ?? 0),
        CLOCK_SKEW_SECONDS: String(clockSkewSeconds ?? 0),
      },
    },
  );
  const logs = [];
  const lines = createInterface({ input: child.stderr }).on("line", (line) =>
    logs.push(line.startsWith("{") ? JSON.parse(line) : { msg: line }),
  );
  const logged = (pattern, options = {}) =>
    eventually(() => logs.find((line) => pattern.test(JSON.stringify(line))), options);

  await eventually(() => hasExited(child) || logs.some(({ msg }) => msg.startsWith("serving /healthz")));
  if (hasExited(child)) throw new Error(`restock run ended at once:\n${logs.map(({ msg }) => msg).join("\n")}`);
  if (!keepLogs) {
    lines.close();
    child.stderr.resume();
  }
  const [metricsPort, healthPort] = logs.filter(({ address }) => address).map(({ address }) => address.port);
  const get = (path) => fetch(`http://127.0.0.1:${path === "/metrics" ? metricsPort : healthPort}${path}`);
  const scrape = async () => (await get("/metrics")).text();

  const operator = {
    child,
    logs,
    logged,
    metricsPort,
    get,
    scrape,
    /** The value of one series, named exactly as it is exposed; undefined if there is none. */
    async metric(series) {
      const line = (await scrape()).split("\n").find((each) => each.startsWith(`${series} `));
      return line && Number(line.slice(series.length));
    },
    /** Needs one of the clock options, if only as 0. No timer fires early, so a node notices at its next change. */
    async passMinute() {
      const passed = () => logs.filter(({ msg }) => msg === "a minute has passed").length;
      const before = passed();
      child.kill("SIGUSR2");
      await eventually(() => passed() > before);
    },
    ready: () => eventually(async () => (await get("/readyz")).ok, { timeoutMs: 120_000 }),
    stop: (signal = "SIGTERM") => stop(child, signal),
  };
  if (ready) await operator.ready();
  return operator;
}

/** As `startOperator`, until the test ends. */
export async function operatorFor(t, cluster, options = {}) {
  const operator = await startOperator(cluster, options);
  t.after(() => operator.stop("SIGKILL"));
  return operator;
}
