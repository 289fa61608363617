// What makes a healthy node look safe when it is not, or a healthy pod look broken. It is drawn apart from the rest of
// a history, so it does not change the other draws.
import { GPU } from "../objects.ts";
import { seeded } from "../random.ts";

/** Any other pod would end by itself if it were never restarted. */
const canRunOnce = ({ rank, containers }) =>
  rank !== "static" && containers.every(({ does }) => does === "runs" || does === "finishes");

/** It asks for nothing, so only its `restartPolicy` can make preflight name it. */
const ONE_OFF = {
  name: "one-off",
  runsOnce: true,
  containers: [{ name: "main", role: "main", does: "runs", requests: {} }],
  toleration: { operator: "Exists" },
};

/** It is given a device once the kubelet has forgotten those of the other pods. */
const LATECOMER = {
  name: "latecomer",
  containers: [{ name: "main", role: "main", does: "runs", requests: { [GPU]: 1 } }],
  toleration: { operator: "Exists" },
};

/**
 * Nobody can tell preflight that the checkpoint will go, and without it the kubelet refuses the pods that the Node's value
 * does not cover. So the value is kept whole: no device is lost, and nothing is bound or stripped meanwhile.
 */
function deletingCheckpoint({ starts, devices }) {
  const [{ plugin, restock, edits, mistake }] = starts;
  const { loseDeviceOf: _, ...others } = edits;
  const start = { event: "restart", recreated: false, goesUnknown: false, restock, edits: others };
  return {
    devices: devices + 1,
    starts: [
      {
        ...start,
        ...(mistake && { mistake }),
        plugin: plugin === "never" ? "after-pods" : plugin,
        deletesCheckpoint: true,
        latecomer: LATECOMER,
      },
    ],
  };
}

export function withHazards(history) {
  const { chance, pick } = seeded(`${history.seed}/hazards`);
  const atRestart = history.starts[0].event === "restart" ? ["checkpoint", "checkpoint"] : [];
  const hazard = chance(0.4) && pick(["pressure", "status", ...atRestart]);
  const hasRunOnce = chance(0.4);
  const evicting = { listsDevices: true, recovery: true };
  return {
    ...history,
    listsDevices: chance(0.4),
    ...(hasRunOnce && {
      pods: [
        ...history.pods.map((pod) => (canRunOnce(pod) && chance(0.4) ? { ...pod, runsOnce: true } : pod)),
        ONE_OFF,
      ],
    }),
    // Few pods outlive pressure, so a second start would show little.
    ...(hazard === "pressure" && { starts: [{ ...history.starts[0], pressure: true }] }),
    ...(hazard === "checkpoint" && { ...evicting, ...deletingCheckpoint(history) }),
    ...(hazard === "status" && { ...evicting, dropsStatus: true, starts: history.starts.slice(0, 1) }),
  };
}
