// A pod that won the race against a strip runs without its device, and nothing else in the cluster would ever show it.
import { isDown, type Node } from "../../model/node.ts";
import { isExactly, valueOn } from "../change.ts";
import type { Ownership } from "../state/ownership.ts";
import type { NodeRecord, State } from "../state/record.ts";
import type { Change, PlanInput, PlannedEvent } from "../types.ts";
import { STRIP_CAUSE } from "./strip.ts";

/** Three of the kubelet's status periods: by then a live plugin's value is back, and a refused pod shows as Failed. */
const GRACE_MS = 30_000;

export interface Deviceless {
  readonly awaited: State["awaited"];
  readonly events: readonly PlannedEvent[];
  readonly wakes: readonly number[];
}

/** Only a value that restock itself had to zero counts. One that was already 0/0 got its pods refused. */
function nowAwaited(strips: readonly Change[], record: NodeRecord, rebooted: boolean, now: number): State["awaited"] {
  const strippedFor = (cause: string) =>
    strips.filter((change) => change.cause === cause).map(({ resource }) => resource);
  if (rebooted) return { names: strippedFor(STRIP_CAUSE.boot), since: now };
  return record.policies.length === 0
    ? { names: strippedFor(STRIP_CAUSE.absent), since: now, recreated: true }
    : record.awaited;
}

/** `node` is the input's node after the plan's changes. */
export function deviceless(
  node: Node,
  { pods, now }: PlanInput,
  { plugins, frozen }: Ownership,
  record: NodeRecord,
  { strips, rebooted }: { strips: readonly Change[]; rebooted: boolean },
): Deviceless {
  const watch = nowAwaited(strips, record, rebooted, now);
  const isListed = (name: string) => plugins.has(name) || frozen.some((owner) => owner.plugins.includes(name));
  const names = watch?.names.filter((name) => isListed(name) && isExactly(valueOn(node, name), 0)) ?? [];
  // A silent kubelet reports neither a plugin's return nor a pod's refusal, so the evidence is void.
  if (!watch || names.length === 0 || pods === "off" || isDown(node))
    return { awaited: undefined, events: [], wakes: [] };

  const due = watch.since + GRACE_MS;
  if (now < due || pods === "pending") return { awaited: { ...watch, names }, events: [], wakes: [due] };

  // A Node object can be made anew under containers that kept running, and kept their devices.
  const suspects = pods.filter(
    (pod) => pod.stage === "running" && (!watch.recreated || pod.runningSince >= node.createdAt),
  );
  const victims = (name: string) => (plugins.has(name) ? suspects.filter(({ requests }) => requests.has(name)) : []);
  const unreported = names.filter((name) => victims(name).length === 0);
  return {
    awaited: unreported.length > 0 ? { ...watch, names: unreported } : undefined,
    wakes: [],
    events: names.flatMap((name) =>
      victims(name).map((pod) => ({
        pod,
        type: "Warning",
        reason: "StartedWithoutDevice",
        note: `The pod is running on ${node.name}, but the plugin for ${name} has not reported since the node booted, so it has no device. It will not get one when the plugin returns; delete the pod.`,
      })),
    ),
  };
}
