// A pod that won the race against a strip runs without its device, and nothing else in the cluster would ever show it.
import { isDown } from "../../model/node.ts";
import { type Change, type ChangeCause, isExactly, valueOn } from "../change.ts";
import type { Context } from "../context.ts";
import { adding, recording, type Step } from "../draft.ts";
import type { State } from "../state/record.ts";

/** Three of the kubelet's status periods: by then a live plugin's value is back, and a refused pod shows as Failed. */
const GRACE_MS = 30_000;

/** Only a value that restock itself had to zero counts. One that was already 0/0 got its pods refused. */
function awaitingPlugin({ record, rebooted, now }: Context, changes: readonly Change[]): State["awaited"] {
  const strippedFor = (kind: ChangeCause["kind"]) =>
    changes.filter(({ cause }) => cause.kind === kind).map(({ resource }) => resource);
  if (rebooted) return { names: strippedFor("new-boot"), since: now };
  return record.policies.length === 0
    ? { names: strippedFor("new-node"), since: now, recreated: true }
    : record.awaited;
}

export const podsWithoutDevice: Step = (context, draft) => {
  const {
    pods,
    now,
    ownership: { live, plugins, frozen },
  } = context;
  const { node } = draft;
  if (live.length === 0) return draft;
  const watch = awaitingPlugin(context, draft.changes);
  const isListed = (name: string) => plugins.has(name) || frozen.some((owner) => owner.plugins.includes(name));
  const names = watch?.names.filter((name) => isListed(name) && isExactly(valueOn(node, name), 0)) ?? [];
  // A silent kubelet reports neither a plugin's return nor a pod's refusal, so the evidence is void.
  if (!watch || names.length === 0 || pods === "off" || isDown(node)) return recording(draft, { awaited: undefined });

  const due = watch.since + GRACE_MS;
  if (now < due || pods === "pending")
    return recording(adding(draft, { wakes: [due] }), { awaited: { ...watch, names } });

  // A Node object can be made anew under containers that kept running, and kept their devices.
  const suspects = pods.filter(
    (pod) => pod.stage === "running" && (!watch.recreated || pod.runningSince >= node.createdAt),
  );
  const victims = (name: string) => (plugins.has(name) ? suspects.filter(({ requests }) => requests.has(name)) : []);
  const unreported = names.filter((name) => victims(name).length === 0);
  return adding(recording(draft, { awaited: unreported.length > 0 ? { ...watch, names: unreported } : undefined }), {
    events: names.flatMap((name) =>
      victims(name).map((pod) => ({
        pod,
        type: "Warning",
        reason: "StartedWithoutDevice",
        note: `The pod is running on ${node.name}, but the plugin for ${name} has not reported since the node booted, so it has no device. It will not get one when the plugin returns; delete the pod.`,
      })),
    ),
  });
};
