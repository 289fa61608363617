// The stand-in answers for a plugin while a booted kubelet admits its pods. The kubelet reports its count as it would a
// plugin's, so on a node that has ever had it, no count of a new boot is believed until it says that it has left.

import { DEFAULT_TIMEOUT_SECONDS } from "../../api/schema.ts";
import type { Node } from "../../model/node.ts";
import { type StandInReport, standInReportOn } from "../../model/stand-in.ts";
import { startedOrNow } from "../../model/time.ts";
import type { NodeRecord } from "../record/record.ts";
import type { Claims } from "./lifecycle.ts";

export type StandIn =
  /** `until` is when restock stops waiting for its report, which is when the gates time out. */
  | { readonly turn: "under-way"; readonly since: number; readonly until: number; readonly report?: undefined }
  /** `ending`: what the node shows may still be its count, so this plan strips once more. */
  | { readonly turn: "ending" | "none"; readonly report: StandInReport | undefined };

/** Only a report of the present boot is given. */
export function standInOf(node: Node, record: NodeRecord, claims: Claims, rebooted: boolean, now: number): StandIn {
  const last = standInReportOn(node);
  const report = last && node.boot.startsWith(`${last.bootID}/`) ? last : undefined;
  const wasAwaited = record.standInSince !== undefined;
  if (last && !report && claims.served.length > 0 && (rebooted || wasAwaited)) {
    const since = rebooted ? now : startedOrNow(record.standInSince, now);
    const timeouts = claims.active.flatMap(({ source }) => source.spec.gate?.timeoutSeconds ?? []);
    const until = since + (timeouts.length > 0 ? Math.max(...timeouts) : DEFAULT_TIMEOUT_SECONDS) * 1000;
    if (now < until) return { turn: "under-way", since, until };
  }
  return { turn: wasAwaited ? "ending" : "none", report };
}
