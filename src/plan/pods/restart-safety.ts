import { explain } from "../../kubelet/explain.ts";
import { costsAPod, type Refusal, reasonOf } from "../../kubelet/refusal.ts";
import { type Condition, conditionOf, isDown, type Node, RESTART_SAFE } from "../../model/node.ts";
import { podId } from "../../model/pod.ts";
import { someOf } from "../../model/text.ts";
import type { Context } from "../context.ts";
import { adding, type Draft, type PlannedEvent, recording, type Step } from "../draft.ts";
import { isClosed, listedNames, policyRecordOf } from "../record/schema.ts";
import { atRiskKeyOf, podsAtRisk, restartSafetyOf, riskWakes } from "./at-risk.ts";
import type { MissingDevice } from "./missing-devices.ts";

const safety = (status: string, reason: string, message: string): Condition => ({
  type: RESTART_SAFE,
  status,
  reason,
  message,
});

function conditionFor(atRisk: readonly Refusal[], withoutDevice: readonly MissingDevice[]): Condition {
  const status = restartSafetyOf(atRisk);
  if (status === "True") return safety(status, "NoPodsAtRisk", "A kubelet restart would refuse no running pod");
  const entries = (refusals: readonly Refusal[]) =>
    refusals.map(({ pod, cause }) => `${podId(pod)} (${reasonOf(cause)})`);
  const clause = (words: string, items: readonly string[]) =>
    items.length > 0 ? [`${words} ${someOf(items, 10)}`] : [];
  const message = [
    ...clause("A kubelet restart would refuse", entries(atRisk.filter(costsAPod))),
    ...clause("A kubelet restart may refuse", entries(atRisk.filter((refusal) => !costsAPod(refusal)))),
    ...clause(
      "These may be running without their device:",
      withoutDevice.map(({ pod }) => podId(pod)),
    ),
  ].join(". ");
  return safety(status, status === "False" ? "PodsAtRisk" : "PodsMayBeAtRisk", message);
}

const warningFor = (node: Node, refusal: Refusal): PlannedEvent => ({
  pod: refusal.pod,
  type: "Warning",
  reason: "KubeletRestartUnsafe",
  note: `The next kubelet start on ${node.name} ${refusal.certainty === "certain" ? "would" : "may"} refuse this pod (${reasonOf(refusal.cause)}): ${explain(node.name, refusal).message}`,
});

/** A node that is let go loses its condition, often over the very label that its pods need. They are told all the same. */
function lastWarnings(context: Context, { node, state, remembered }: Draft): PlannedEvent[] {
  const { record } = context;
  if (record.policies.length === 0) return [];
  return podsAtRisk(context, { node, listed: listedNames(state), remembered })
    .filter((refusal) => costsAPod(refusal) && !record.warned.includes(atRiskKeyOf(refusal)))
    .map((refusal) => warningFor(node, refusal));
}

/** Sets `KubeletRestartSafe`, and warns each pod once when it becomes at risk. */
export const restartSafety: Step = (context, draft) => {
  const {
    pods,
    record,
    staleKinds = [],
    ownership: { live, frozen, isServed },
  } = context;
  const { node, state, withoutDevice } = draft;
  const set = (...conditions: Condition[]) => adding(draft, { conditions });
  const drop = () => recording(adding(draft, { droppedConditions: [RESTART_SAFE] }), { warned: [] });
  if (!isServed) return frozen.length > 0 ? draft : adding(drop(), { events: lastWarnings(context, draft) });
  if (pods === "off") return drop();
  const stored = conditionOf(node, RESTART_SAFE)?.status;
  // An old warning is still worth heeding. An old all-clear is not.
  if (staleKinds.length > 0 && stored === "True")
    return set(safety("Unknown", "CacheStale", `restock has lost sight of ${staleKinds.join(" and ")}`));
  if (pods === "pending" || staleKinds.length > 0) return draft;

  // By the record that this plan leaves, or the next plan would judge otherwise.
  const atRisk = podsAtRisk(context, { node, listed: listedNames(state), remembered: draft.remembered });
  const isGated = live.some(({ name }) => isClosed(policyRecordOf(state, name)?.gate));
  if ((isDown(node) || isGated) && withoutDevice.length === 0) {
    // Its pods' status may be out of date, so no warning is given. Nor does an all-clear stand against one.
    const isCalm = atRisk.length === 0 && (stored === undefined || stored === "True");
    return recording(isCalm ? draft : set(safety("Unknown", "NotJudged", "The node is down or starting")), {
      warned: [],
    });
  }

  // A pod without its device has an Event of its own, which waits until the kubelet has had its say.
  const warnings = atRisk.filter(({ cause }) => cause.kind !== "no-device");
  // A record from before `warned` existed does not say whom its condition's Events went to, but they did go.
  const isUnlisted = stored === "False" && record.warned.length === 0;
  const isNews = (refusal: Refusal) =>
    !record.warned.includes(atRiskKeyOf(refusal)) && !(isUnlisted && costsAPod(refusal));
  const events = warnings.filter(isNews).map((refusal) => warningFor(node, refusal));
  return recording(
    adding({ ...set(conditionFor(atRisk, withoutDevice)), atRisk }, { events, wakes: riskWakes(pods) }),
    {
      warned: warnings.map(atRiskKeyOf),
    },
  );
};
