// Runs `restock stand-in` as systemd would: before the kubelet, which is started once it listens or has stood aside.
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { NO_CONFIG, STAND_IN_BUNDLE } from "../operator.ts";
import { hasExited, start, stop } from "../processes.ts";
import { eventually } from "../wait.ts";
import { admittingOnce } from "./hold.ts";
import { NODE_NAME } from "./isolation.ts";

/** The annotation with its report, and the resource that it lists while a node's counts may be its own. */
export const STAND_IN = "restock.dev/stand-in";

const running = new Set();

/** What a power-off does to them. */
export const stopStandIns = () => Promise.all([...running].map((child) => stop(child)));

/**
 * Starts it with exactly these arguments. `command` is the program, and `options` are those of `spawn`. `onFirstLine` gets
 * the process as soon as it has logged anything.
 */
export async function spawnStandIn(
  args,
  { command = [process.execPath, STAND_IN_BUNDLE], onFirstLine = () => {}, ...options } = {},
) {
  const child = start(command[0], [...command.slice(1), "stand-in", ...args], { env: NO_CONFIG, ...options });
  running.add(child.once("exit", () => running.delete(child)));
  const closed = once(child, "close");
  const logs = [];
  child.stderr.once("data", () => onFirstLine(child));
  createInterface({ input: child.stderr }).on("line", (line) =>
    logs.push(line.startsWith("{") ? JSON.parse(line) : { msg: line }),
  );
  const all = (...events) => logs.filter(({ event }) => events.includes(event));
  const text = () => logs.map((line) => JSON.stringify(line)).join("\n");
  const explain = (cause) => Promise.reject(new Error(`The stand-in's log:\n${text()}`, { cause }));

  const standIn = {
    child,
    logs,
    text,
    /** The lines with any of these events. */
    all,
    /** Waits for the first line with this event, or with any of a list. */
    logged: (events, waiting = {}) =>
      eventually(() => all(...[events].flat())[0], { everyMs: 10, ...waiting }).catch(explain),
    /** Waits until this many lines have the event. */
    loggedTimes: (event, count) => eventually(() => all(event).length >= count, { everyMs: 10 }).catch(explain),
    /** When each line with this event was logged, as `Date.now()` counts. */
    times: (event) => all(event).map(({ time }) => Date.parse(time)),
    /** Waits until it ends by itself, and gives its exit code. */
    async exited(waiting = {}) {
      await eventually(() => hasExited(child), waiting).catch(explain);
      await closed;
      return child.exitCode;
    },
    stop: (signal = "SIGKILL") => stop(child, signal),
  };
  await standIn.logged(["listening", "stood-aside"]);
  return standIn;
}

/**
 * Call it between `machine.powerOff()` and `machine.startKubelet()`. It has the nice value of its systemd unit, and reports
 * on its Node as the kubelet's user, unless `kubeconfig` is null. With `asUnit`, it is told what an enabled unit tells it.
 */
export async function startStandIn(
  { cluster },
  {
    resources = [],
    refuse = [],
    kubeconfig = cluster.kubeconfigFor(`system:node:${NODE_NAME}`),
    asUnit = false,
    args = [],
    command = [process.execPath, STAND_IN_BUNDLE],
    ...options
  } = {},
) {
  const flags = [
    ...resources.map((name) => `--resource=${name}`),
    ...refuse.map((name) => `--refuse-after-reimage=${name}`),
    ...(kubeconfig ? [`--kubeconfig=${kubeconfig}`] : []),
  ];
  const link = join(cluster.folder, "restock-stand-in.service");
  if (asUnit) writeFileSync(link, "");
  const env = { ...NO_CONFIG, ...(asUnit && { RESTOCK_UNIT_LINK: link }) };
  const standIn = await spawnStandIn([...flags, ...args], {
    command: ["nice", "-n", "-10", ...command],
    env,
    ...options,
  });
  return { ...standIn, disable: () => rmSync(link) };
}

/** As `startStandIn`, until the test ends. */
export async function standInFor(t, machine, options = {}) {
  const standIn = await startStandIn(machine, options);
  t.after(() => t.passed || t.diagnostic(`The stand-in's log:\n${standIn.text()}`));
  t.after(() => standIn.stop());
  return standIn;
}

/** Settings for a kubelet that admits no pod before the stand-in has sent this many lists. */
export const admittingOnceListed = (t, machine, standIn, count = 1) =>
  admittingOnce(t, machine, () => standIn.all("list-sent").length >= count);

/** The stand-in's report on the Node, once it is there for this boot and `check` accepts it. */
export const reportOn = ({ fleet }, check = () => true, waiting = {}) =>
  eventually(async () => {
    const { metadata, status } = await fleet.node(NODE_NAME);
    const report = JSON.parse(metadata.annotations[STAND_IN]);
    return report.bootID === status.nodeInfo.bootID && check(report) && report;
  }, waiting);
