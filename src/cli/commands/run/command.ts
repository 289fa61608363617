import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setFlagsFromString } from "node:v8";
import { type Command, Option } from "commander";
import { Controller } from "../../../controller/controller.ts";
import { pause } from "../../../kube/backoff.ts";
import { KubeClient } from "../../../kube/client.ts";
import type { ConfigOptions } from "../../../kube/config/index.ts";
import { Elector } from "../../../kube/lease.ts";
import { messageOf } from "../../../model/text.ts";
import { version } from "../../../model/version.ts";
import { parseAddress, type Routes, serve } from "../../../telemetry/endpoints.ts";
import { createLog, LOG_LEVELS, type Log } from "../../../telemetry/log.ts";
import { createMetrics } from "../../../telemetry/metrics.ts";
import { handle, trueOrFalse, wholeNumber } from "../../options.ts";
import { EXIT } from "../../terminal.ts";

interface RunOptions extends ConfigOptions {
  readonly leaderElect: boolean;
  readonly leaderElectionNamespace?: string;
  readonly metricsBindAddress: string;
  readonly healthProbeBindAddress: string;
  readonly concurrency: number;
  readonly logLevel: string;
  readonly watchPods: boolean;
  readonly metricsNodeNames: boolean;
}

/** Requests under way get this long to end. A standby must be working within 3 s of SIGTERM, and polls every 2 s. */
const DRAIN_MS = 500;

async function listen(log: Log, flag: string, text: string, routes: Routes): Promise<void> {
  try {
    const address = parseAddress(text);
    if (address)
      log.info({ address: (await serve(address, routes)).address() }, `serving ${Object.keys(routes).join(" and ")}`);
  } catch (error) {
    throw new Error(`${flag}: ${messageOf(error)}`, { cause: error });
  }
}

async function run(options: RunOptions): Promise<never> {
  const signalled = new Promise<string>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, resolve);
  });
  // V8's defaults suit a command that wants to finish, and let a heap that mostly idles grow to several times what is live.
  // The image also sets the young generation's size, which a running program can only keep from growing.
  setFlagsFromString("--heap-growing-percent=25");
  if (!process.execArgv.some((flag) => flag.includes("semi-space"))) setFlagsFromString("--semi-space-growth-factor=1");
  const log = createLog(options.logLevel);
  const metrics = createMetrics();
  const client = new KubeClient({ ...options, onResponse: (labels) => metrics.requests.inc(labels) });
  const identity = `${hostname()}_${randomUUID()}`;
  const elector = options.leaderElect
    ? new Elector(client, log, {
        identity,
        namespace: options.leaderElectionNamespace ?? client.namespace,
        onChange: () => controller.onLeadership(),
      })
    : undefined;
  const controller = new Controller(client, log, metrics, {
    ...options,
    identity,
    isLeader: () => elector?.isLeader ?? true,
  });

  log.info(
    { version, server: client.server.origin, leaderElect: options.leaderElect, watchPods: options.watchPods },
    "starting",
  );
  await listen(log, "--metrics-bind-address", options.metricsBindAddress, {
    async "/metrics"() {
      controller.refreshGauges();
      return { type: metrics.registry.contentType, body: await metrics.registry.metrics() };
    },
  });
  await listen(log, "--health-probe-bind-address", options.healthProbeBindAddress, {
    "/healthz": () => ({ body: "ok\n" }),
    "/readyz": () =>
      controller.unsyncedKinds.length > 0
        ? { status: 503, body: `waiting for ${controller.unsyncedKinds.join(", ")}\n` }
        : { body: "ok\n" },
  });
  const stop = new AbortController();
  controller.start();
  const electing = elector?.run(stop.signal);

  log.info({ signal: await signalled }, "stopping");
  stop.abort();
  await Promise.race([Promise.all([controller.stop(), electing]), pause(DRAIN_MS)]);
  await elector?.release();
  log.info("stopped");
  process.exit(EXIT.nothing);
}

export function addRun(program: Command): void {
  const command = program
    .command("run")
    .description("run the controller")
    .option("--leader-elect [true|false]", 'write only while holding the Lease "restock"', trueOrFalse, false)
    .option("--leader-election-namespace <name>", "the Lease's namespace (default: the pod's own, or the context's)")
    .option("--metrics-bind-address <address>", "where to serve /metrics; 0 turns it off", ":8080")
    .option(
      "--metrics-node-names [true|false]",
      "name up to 100 nodes that have waited too long, in the metric restock_node_waiting",
      trueOrFalse,
      false,
    )
    .option("--health-probe-bind-address <address>", "where to serve /healthz and /readyz; 0 turns them off", ":8081")
    .option("--concurrency <count>", "how many nodes to write at once", wholeNumber(1, 256), 16)
    .addOption(new Option("--log-level <level>", "the lowest level to log").choices(LOG_LEVELS).default("info"))
    .option(
      "--watch-pods [true|false]",
      "read pods; false turns off KubeletRestartSafe, pruneAfterSeconds, Shrinking, recovery, the label guard and the search for pods without a device",
      trueOrFalse,
      true,
    );
  handle(command, run);
}
