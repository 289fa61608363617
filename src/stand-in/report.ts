// Says what the stand-in did: in its log, and in an annotation on its own Node or a file that the chart's pod passes on.
import { renameSync, writeFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { backoffMs, pause } from "../kube/backoff.ts";
import type { BootOutcome } from "../model/stand-in.ts";
import { messageOf } from "../model/text.ts";
import { version } from "../model/version.ts";
import type { Log } from "../telemetry/log.ts";
import type { Wanted } from "./checkpoint.ts";
import { readBootId } from "./paths.ts";
import type { Unit } from "./unit.ts";
import type { ReportOptions } from "./write-report.ts";

const PATIENCE_MS = 60 * 60_000;
const MAX_LOST_DEVICES = 100;

export const NOTHING_DONE = { kept: 0, registered: [], refusing: [], undecided: [], lostDevices: [] };

/** What earlier starts of the kubelet in this boot add to a later one's outcome. */
function withEarlier(earlier: BootOutcome | undefined, next: BootOutcome): BootOutcome {
  if (!earlier) return next;
  const both = (key: "registered" | "refusing") => [...new Set([...earlier[key], ...next[key]])];
  const isKnown = (lost: unknown) => earlier.lostDevices.some((each) => isDeepStrictEqual(each, lost));
  const lostDevices = [...earlier.lostDevices, ...next.lostDevices.filter((lost) => !isKnown(lost))];
  const isNoNews = next.outcome === "idle" && earlier.outcome !== "aside";
  return { ...(isNoNews ? earlier : next), registered: both("registered"), refusing: both("refusing"), lostDevices };
}

export class Reporter {
  #outcome: BootOutcome | undefined;
  #leftAt: string | undefined;
  #isWithdrawn = false;
  #sending = Promise.resolve();

  constructor(
    private readonly options: ReportOptions & Wanted & { readonly reportFile?: string | undefined },
    private readonly log: Log,
    private readonly unit: Unit | undefined,
  ) {}

  /** Only news is passed on. */
  tell = (next: BootOutcome): void => {
    const merged = withEarlier(this.#outcome, next);
    const outcome = { ...merged, lostDevices: merged.lostDevices.slice(0, MAX_LOST_DEVICES) };
    if (isDeepStrictEqual(outcome, this.#outcome)) return;
    this.#outcome = outcome;
    this.#leftAt ??= new Date().toISOString();
    if (outcome.registered.length + outcome.refusing.length === 0)
      this.log.warn({ event: "stood-aside", ...outcome }, "the stand-in has answered for no resource in this boot");
    else this.log.info({ event: "answered", ...outcome }, "the stand-in has answered the kubelet");
    this.save();
    this.#send();
  };

  /** Before there is an outcome, the file says only that the stand-in runs in this boot. */
  save(): void {
    const { reportFile } = this.options;
    if (reportFile === undefined) return;
    try {
      writeFileSync(
        `${reportFile}.new`,
        JSON.stringify({ bootID: readBootId(), ...this.#outcome, leftAt: this.#leftAt ?? "" }),
      );
      renameSync(`${reportFile}.new`, reportFile);
    } catch (error) {
      this.log.warn({ event: "not-reported", err: messageOf(error) }, "cannot save the report; its pod may have gone");
    }
  }

  /** Says that the stand-in is not to be counted on at the next boot. */
  withdraw(): Promise<void> {
    this.#isWithdrawn = true;
    this.#send();
    return this.sent();
  }

  sent = (): Promise<void> => this.#sending;

  /** Without a kubeconfig of its own it sends nothing: no default one is the kubelet's. */
  #send(): void {
    if (this.options.kubeconfig !== undefined) this.#sending = this.#sending.then(() => this.#keepTrying());
  }

  async #keepTrying(): Promise<void> {
    const { options, log, unit } = this;
    // Loaded here, since the API client takes longer to load than all the rest.
    const { writeReport } = await import("./write-report.ts");
    const givesUpAt = performance.now() + PATIENCE_MS;
    let lastError = "";
    for (let failures = 1; this.#outcome && this.#leftAt; failures++) {
      try {
        const { resources, refuseAfterReimage } = options;
        const enabled = !this.#isWithdrawn && (unit?.isEnabled() ?? false);
        const setup = { version, enabled, resources: [...resources], refuseAfterReimage: [...refuseAfterReimage] };
        const node = await writeReport(
          options,
          setup,
          { ...this.#outcome, leftAt: this.#leftAt },
          unit ? "unit" : "by-hand",
        );
        return log.info({ event: "reported", node }, "wrote this boot's report to the Node");
      } catch (error) {
        const err = messageOf(error);
        if (performance.now() > givesUpAt) return log.error({ err }, "gave up writing the report after an hour");
        if (err !== lastError) log.warn({ event: "not-reported", err }, "cannot write the report yet; trying again");
        lastError = err;
        await pause(backoffMs(failures, 250, 5000, error));
      }
    }
  }
}
