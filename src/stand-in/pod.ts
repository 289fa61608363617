// The chart's pod. It keeps the stand-in installed on its host, and passes the host's report on to the Node.
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { backoffMs, pause } from "../kube/backoff.ts";
import { type BootOutcome, parseReport } from "../model/stand-in.ts";
import { messageOf } from "../model/text.ts";
import { version } from "../model/version.ts";
import type { Log } from "../telemetry/log.ts";
import { filesIn, type Installed, type InstallOptions, install, POD_UNIT } from "./install.ts";
import { readBootId } from "./paths.ts";
import { NOTHING_DONE } from "./report.ts";
import { type ReportOptions, writeReport } from "./write-report.ts";

const LOOK_EVERY_MS = 2000;
/** A host that refused is tried again this often, and a Node that has lost its report gets it again. */
const RECHECK_MS = 600_000;
/** The chart's startup probe waits for this port, so that a rollout goes on only as hosts are done. */
const STARTED_PORT = 8081;

type Outcome = BootOutcome & { readonly leftAt: string };

/** Undefined while the stand-in on the host is at work, so that a boot costs one write. */
function outcomeOf({ mounts }: InstallOptions, state: Installed, leftAt: string): Outcome | undefined {
  const aside = (reason: string): Outcome => ({ ...NOTHING_DONE, outcome: "aside", reason, leftAt });
  if (state.kind === "refused") return aside(state.why);
  if (state.kind === "by-hand")
    return aside("a stand-in that was installed by hand is in charge, and has not reported");
  const { installed, report } = filesIn(join(mounts, "program"));
  const told = existsSync(report) ? parseReport(readFileSync(report, "utf8")) : undefined;
  if (told?.bootID === readBootId()) return told.outcome && told;
  if (readFileSync(installed, "utf8") === readBootId()) return { ...NOTHING_DONE, outcome: "installed", leftAt };
  return aside(`systemd did not run it at this boot; see journalctl -b -u ${POD_UNIT} on the node`);
}

export async function runPod(options: InstallOptions & ReportOptions, log: Log): Promise<never> {
  // A node that shuts down sends this too, so it must uninstall nothing.
  process.once("SIGTERM", () => process.exit(0));
  const started = createServer((socket) => socket.destroy());
  const startedAt = new Date().toISOString();
  let state: Installed | undefined;
  let [sent, recheckAt, failures] = ["", 0, 0];
  for (; ; await pause(failures > 0 ? backoffMs(failures, 1000, 60_000) : LOOK_EVERY_MS)) {
    const isDue = performance.now() >= recheckAt;
    if (isDue) recheckAt = performance.now() + RECHECK_MS;
    if (state?.kind !== "refused" || isDue) state = install(options);
    const outcome = outcomeOf(options, state, startedAt);
    const news = JSON.stringify([state, outcome]);
    if (news !== sent && failures === 0) log.info({ host: state.kind, ...outcome }, WORDS[state.kind]);
    try {
      const enabled = state.kind === "installed";
      const setup = {
        version,
        enabled,
        resources: [...options.resources],
        refuseAfterReimage: [],
        podUID: options.podUid,
      };
      if (outcome && (news !== sent || isDue || failures > 0))
        await writeReport(options, setup, outcome, state.kind === "by-hand" ? "yields" : "unit");
      [sent, failures] = [news, 0];
    } catch (error) {
      log.warn({ err: messageOf(error), failures: ++failures }, "cannot write the report; trying again");
    }
    if (!started.listening) started.listen(STARTED_PORT);
  }
}

const WORDS = {
  installed: "the stand-in is installed on the host",
  "by-hand": "the host has a stand-in that was installed by hand, so this pod installs nothing",
  refused: "the host cannot take the stand-in",
};
