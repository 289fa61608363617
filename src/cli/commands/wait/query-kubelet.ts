// Whether what a Node shows can be believed yet. After a restart it goes on showing the last kubelet's values, Ready too.
// Two renewals of its Lease show that a kubelet is alive. As a rule it has reported by then, and its Event of a start tells
// when it has not.

import { bootIdOf, type Node } from "../../../model/node.ts";
import { parseTime } from "../../../model/time.ts";

const RENEWALS = 2;

export interface NodeLease {
  readonly renewTime: string | undefined;
  readonly seconds: number;
}

/** What has been seen of a node's kubelet. Clocks may differ, so a Lease's time is only ever compared with its last one. */
export interface Heartbeats {
  readonly start: string;
  /** Undefined until the Lease has been read after this start was seen. */
  readonly last: { readonly renewTime: string | undefined; readonly seenAt: number } | undefined;
  readonly renewals: number;
}

/** The count begins anew when this changes. */
const startOf = (node: Node): string => `${node.uid}/${node.boot}`;

/** The Lease must have been read before the Node. `at` is on a monotonic clock. */
export function heard(
  before: Heartbeats | undefined,
  lease: NodeLease | undefined,
  node: Node,
  at: number,
): Heartbeats {
  const start = startOf(node);
  const last = { renewTime: lease?.renewTime, seenAt: at };
  if (before?.start !== start) return { start, last: before ? undefined : last, renewals: 0 };
  if (!before.last || !lease) return { start, last, renewals: 0 };
  if (lease.renewTime !== before.last.renewTime) return { start, last, renewals: before.renewals + 1 };
  return at - before.last.seenAt > lease.seconds * 1000 ? { ...before, renewals: 0 } : before;
}

/** journalctl prints a boot ID without its dashes. */
const plain = (bootId: string): string => bootId.replaceAll("-", "").toLowerCase();

/** What must happen before the node's values mean anything. `starts` are the times at which its kubelet started. */
export function awaitedOfKubelet(
  node: Node,
  { renewals, last }: Heartbeats,
  oldBootId: string | undefined,
  starts: readonly number[] = [],
): string | undefined {
  if (oldBootId !== undefined && ["", plain(oldBootId)].includes(plain(bootIdOf(node))))
    return "it has not reported a new boot ID";
  if (renewals < RENEWALS) return `its kubelet may not be back: ${renewals} of ${RENEWALS} Lease renewals seen`;
  // All three times are the node's. A start that lies ahead of the Lease was stamped by a clock that has since been set.
  if (starts.some((at) => at > node.reportedAt && at <= (parseTime(last?.renewTime) ?? 0)))
    return "its kubelet has started, and has yet to report its status";
  return node.ready === "True" ? undefined : "it is not Ready";
}
