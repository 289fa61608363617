// The pods of one play: puts them on the node, waits for them, and learns which the kubelet has refused.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ignore, PODS } from "../api.ts";
import { NODE_NAME as NODE } from "../kubelet/isolation.ts";
import { eventually } from "../wait.ts";
import { forgetAllRecords, forgetStarts, manifestOf, nameInCluster } from "./manifests.ts";
import { stateOf, statusesIn } from "./pod-state.ts";

export const STATIC_PODS = "/var/lib/static-pods";
export const PATIENCE = { timeoutMs: 90_000, everyMs: 100 };

export const EVENTS = "/api/v1/namespaces/default/events";
const REFUSAL = /^(OutOf.+|NodeAffinity|NodePorts|TaintToleration|UnexpectedAdmissionError|Preempting|Evicted)$/;

export async function startWorkload({ api, fleet, addPod }, pluginIsAway) {
  rmSync(STATIC_PODS, { recursive: true, force: true });
  mkdirSync(STATIC_PODS);
  forgetAllRecords();
  const pods = new Map();
  const ended = new Set();

  // A refused pod shows as Running for up to ten seconds more, but its Event is sent at once.
  const refusals = new Map();
  // A container that is held may show as crash-looping, so that too is learnt from Events.
  let turnedAway = null;
  const stopEvents = await api.watch(EVENTS, ({ type, object: { involvedObject, source, reason, message } }) => {
    if (type !== "ADDED" || source?.component !== "kubelet") return;
    // The first refusal is the cause. A kubelet that starts again before it has marked the pod as Failed judges it anew.
    if (REFUSAL.test(reason) && !refusals.has(involvedObject.name))
      refusals.set(involvedObject.name, { reason, message });
    if (reason === "Failed")
      turnedAway?.add(`${involvedObject.name}/${/\{(.+)\}/.exec(involvedObject.fieldPath)?.[1]}`);
  });

  const objects = new Map();
  const stopPods = await api.watch(PODS, ({ type, object }) => {
    const { name, ownerReferences } = object.metadata;
    if (type === "DELETED") objects.delete(name);
    else objects.set(name, object);
    // The plugin's own pod is judged like any other, though it keeps no records.
    if (type === "ADDED" && ownerReferences?.[0].kind === "DaemonSet")
      pods.set(name, { name, isDaemon: true, containers: [] });
  });

  function deathOf(name) {
    if (refusals.has(name)) return refusals.get(name);
    const { phase, reason = "Failed", message = "" } = objects.get(name)?.status ?? {};
    return phase === "Failed" ? { reason, message } : undefined;
  }

  const workload = {
    stop() {
      stopEvents();
      stopPods();
    },

    async add(pod) {
      pods.set(nameInCluster(pod), pod);
      if (pod.rank === "static") writeFileSync(join(STATIC_PODS, `${pod.name}.json`), JSON.stringify(manifestOf(pod)));
      else await api.create(PODS, manifestOf(pod));
    },

    look: () =>
      [...pods].map(([name, pod]) => ({
        name,
        isDaemon: pod.isDaemon,
        runsOnce: pod.runsOnce,
        death: deathOf(name),
        ...stateOf(pod, objects.get(name), {
          ended,
          wasTurnedAway: (container) => turnedAway?.has(`${name}/${container.name}`) ?? false,
          pluginIsAway: pluginIsAway(),
        }),
      })),

    /** Gives the pods once each is dead or does what it will go on doing. */
    steady: ({ pluginIsBack = false } = {}) =>
      eventually(() => {
        const states = workload.look();
        const moving = states.filter((pod) => !pod.death && (!pod.isSteady || (pluginIsBack && pod.awaitsDevice)));
        if (moving.length > 0) throw new Error(moving.map(({ name, summary }) => `${name}: ${summary}`).join("\n"));
        return states;
      }, PATIENCE),

    /** A crash loop looks steady before a new kubelet has touched it. This waits for its next start since `before`. */
    crashedAgain(before) {
      const looping = new Map(before.filter((pod) => pod.crashLoops > 0).map((pod) => [pod.name, pod.crashLoops]));
      const hasMovedOn = ({ name, death, crashLoops }) => death || crashLoops !== looping.get(name);
      return eventually(() => workload.look().every(hasMovedOn), PATIENCE);
    },

    /** The kubelet judges its pods in one pass and sends Events in order, so a newer pod's refusal comes last. */
    async admitted() {
      const name = `last-${crypto.randomUUID().slice(0, 8)}`;
      await addPod(name, { nodeName: NODE, nodeSelector: { never: "true" } });
      await eventually(() => refusals.has(name), { ...PATIENCE, everyMs: 20 });
      await fleet.deletePod(name);
    },

    async poweredOff({ mayHoldPods }) {
      for (const { containerID } of (await api.list(PODS)).flatMap(statusesIn)) if (containerID) ended.add(containerID);
      forgetStarts();
      // What was said of the old containers is not said of the new.
      await api.delete(EVENTS);
      turnedAway = mayHoldPods ? new Set() : null;
    },

    /** Left there, they would show as Running for a while yet, and a static one would be tried anew at the next start. */
    async removeDead() {
      for (const { name, death } of workload.look()) {
        if (!death) continue;
        rmSync(join(STATIC_PODS, `${pods.get(name).name}.json`), { force: true });
        await fleet.deletePod(name).catch(ignore(404));
        pods.delete(name);
      }
    },
  };
  return workload;
}
