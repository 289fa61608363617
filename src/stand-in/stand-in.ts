// Answers for absent device plugins at each start of the kubelet, from a boot until the real plugins have come.
import { appendFileSync } from "node:fs";
import { dirname } from "node:path";
import { pause } from "../kube/backoff.ts";
import type { BootOutcome } from "../model/stand-in.ts";
import { messageOf } from "../model/text.ts";
import type { Log } from "../telemetry/log.ts";
import { tryCheckpoint, type Wanted } from "./checkpoint.ts";
import { Client } from "./grpc.ts";
import { type Paths, pathsOf } from "./paths.ts";
import { type Prepared, prepare, waitForKubelet } from "./prepare.ts";
import { NOTHING_DONE, Reporter } from "./report.ts";
import { describeNoRoot, findKubeletRoot, isListening, listeningAmong, socketsIn } from "./sockets.ts";
import { Turn } from "./turn.ts";
import { READY_FILE_VARIABLE, Unit } from "./unit.ts";
import type { ReportOptions } from "./write-report.ts";

export interface StandInOptions extends Wanted, ReportOptions {
  readonly devicePluginsDir: string;
  readonly reportFile?: string | undefined;
  readonly kubeletRootDir?: string | undefined;
}

/** The kubelet opens its pod-resources socket at about the time of its socket for plugins, and as a rule before. */
const ROOT_PATIENCE_MS = 5000;
const REHEARSAL_STEP_MS = 10;
const UNIT_LOOK_EVERY_MS = 2000;
/** A shutdown waits this long for the last report. */
const LAST_REPORT_MS = 2000;

interface Run {
  readonly paths: Paths;
  readonly log: Log;
  readonly wanted: Wanted;
  /** The resources that a real plugin has served in this boot. */
  readonly served: Set<string>;
  readonly onOutcome: (outcome: BootOutcome) => void;
}

const aside = (reason: string): BootOutcome => ({ ...NOTHING_DONE, outcome: "aside", reason });

/** Ends the wait that the unit puts before the kubelet. */
function letKubeletStart(): void {
  const file = process.env[READY_FILE_VARIABLE];
  if (file) appendFileSync(file, "");
}

/** Code is slow at its first run. So the stand-in takes a turn with itself as the kubelet, while nobody waits for it. */
async function rehearse({ paths, log }: Run, prepared: Prepared): Promise<void> {
  const endpoints = [prepared.marker, ...prepared.endpoints.slice(0, 1)];
  const clients = await Promise.all(endpoints.map(({ path }) => Client.at(path)));
  const [kubelet] = clients;
  if (!kubelet) return;
  const root = paths.root ?? dirname(paths.plugins);
  const quiet = { log: log.child({}, { level: "silent" }), served: new Set<string>(), onOutcome() {} };
  const turn = new Turn({ ...quiet, paths, prepared, root, kubelet, api: kubelet }).run();
  for (const method of ["GetDevicePluginOptions", "ListAndWatch"]) {
    await pause(REHEARSAL_STEP_MS);
    for (const client of clients) client?.call(`/v1beta1.DevicePlugin/${method}`).catch(() => {});
  }
  await pause(REHEARSAL_STEP_MS);
  for (const client of clients) client?.close();
  await turn;
}

/** Gives whether there is nothing more to do in this boot. */
async function takeTurn(run: Run, prepared: Prepared, kubelet: Client): Promise<boolean> {
  const givesUpAt = performance.now() + ROOT_PATIENCE_MS;
  kubelet.open();
  // A line takes time to write, so it waits until the registrations are on their way.
  setTimeout(() => run.log.info({ event: "socket-seen" }, "the kubelet is listening"));
  for (; !kubelet.closed.aborted; await pause(10)) {
    const found = await findKubeletRoot(run.paths);
    if (found) return new Turn({ ...run, ...found, prepared, kubelet }).run().finally(() => found.api.close());
    if (performance.now() > givesUpAt) throw new Error(describeNoRoot(run.paths));
  }
  return false;
}

/** Nothing is decided before a kubelet listens, since its folder may be mounted late. */
async function answerEachStart(run: Run): Promise<void> {
  const { paths, wanted, served, log } = run;
  let kubelet: Client | undefined;
  for (let isOver = false; !isOver; ) {
    const prepared = await prepare(paths, wanted, served);
    try {
      if (!kubelet) {
        letKubeletStart();
        const resources = prepared.endpoints.map(({ resource }) => resource);
        log.info({ event: "listening", resources }, "waiting for the kubelet");
        await rehearse(run, prepared);
        kubelet = await waitForKubelet(paths, prepared);
        if (!kubelet || !prepared.isCurrent()) continue;
      }
      isOver = await takeTurn(run, prepared, kubelet);
      kubelet.close();
      kubelet = undefined;
      if (!isOver) log.warn({ event: "kubelet-gone" }, "the kubelet has gone, so the stand-in waits for the next");
    } finally {
      prepared.close();
    }
  }
}

/** It answers no kubelet that was there first, but says whether it could answer the next boot's. */
async function afterKubelet({ paths }: Run, unit: Unit | undefined): Promise<BootOutcome> {
  if (unit && !unit.wasSetUpAfter(paths.kubelet)) return { ...NOTHING_DONE, outcome: "after-kubelet" };
  const found = await findKubeletRoot(paths);
  found?.api.close();
  const problem = found ? tryCheckpoint(paths.checkpoint).problem : describeNoRoot(paths);
  return problem ? aside(problem) : { ...NOTHING_DONE, outcome: "installed" };
}

export async function standIn(options: StandInOptions, log: Log): Promise<void> {
  const paths = pathsOf(options.devicePluginsDir, options.kubeletRootDir);
  const unit = Unit.ofThisProcess();
  const reporter = new Reporter(options, log, unit);
  const run = { paths, log, wanted: options, served: new Set<string>(), onOutcome: reporter.tell };
  if ((await listeningAmong(socketsIn(paths.own))).length > 0) {
    letKubeletStart();
    return log.warn({ event: "stood-aside", outcome: "aside", reason: "another stand-in is running" }, "nothing to do");
  }
  reporter.save();
  if (unit)
    process.once("SIGTERM", async () => {
      await Promise.race([reporter.withdraw(), pause(LAST_REPORT_MS)]);
      process.exit(0);
    });
  try {
    if (await isListening(paths.kubelet)) reporter.tell(await afterKubelet(run, unit));
    else await answerEachStart(run);
  } catch (error) {
    reporter.tell(aside(messageOf(error)));
  }
  letKubeletStart();
  log.info({ event: "done", peakMemoryKiB: process.resourceUsage().maxRSS }, "nothing more to do in this boot");
  await reporter.sent();
  if (!unit || options.kubeconfig === undefined) return;
  // The report promises the next boot, so someone must be there to take that back.
  while (unit.isEnabled()) await pause(UNIT_LOOK_EVERY_MS);
  await reporter.withdraw();
}
