// The figures of a run, by the names under which they are printed.
// False alarms are counted, and fail nothing. A "plain" GPU pod runs with its device, has never restarted, asks for the
// device in no init container or sidecar, and shares its node with no pod that lacks one.
import { GPU } from "../objects.ts";
import { EXCUSE_IDS } from "./excuses.ts";
import { isCovered } from "./oracle.ts";

const isForDevice = (finding) => finding?.reason === `OutOf${GPU}` || finding?.message.includes(GPU);

/** The alarm that must stay rare, or nobody will heed the others. */
export const isPlainAlarm = ({ wasPlain, finding }, event) => wasPlain && event === "restart" && isForDevice(finding);

/** Of one history. Only its first play counts towards the starts and the pods. */
export function totalsOf({ starts, replays, excused }) {
  const pods = starts.flatMap((start) =>
    start.pods.map((pod) => ({ ...pod, event: start.event, covered: isCovered(pod, start) })),
  );
  const count = (isCounted) => pods.filter(isCounted).length;
  const isPlainAtRestart = ({ wasPlain, event }) => wasPlain && event === "restart";
  return {
    histories: 1,
    "kubelet starts": starts.length,
    "reimages with a new, guarded Node": starts.filter(
      ({ event, newNodeIsGuarded }) => newNodeIsGuarded && event === "reimage",
    ).length,
    replays,
    "pods judged": pods.length,
    died: count(({ death, wasOver }) => death && !wasOver),
    "named certain": count(({ finding }) => finding?.certainty === "certain"),
    "named certain, died for another reason": count(
      ({ finding, death }) => finding?.certainty === "certain" && death && death.reason !== finding.reason,
    ),
    "named possible": count(({ finding }) => finding?.certainty === "possible"),
    "ran without a device": count(({ runsWithoutDevice }) => runsWithoutDevice),
    "ran without a device, and named": count(({ runsWithoutDevice, accusation }) => runsWithoutDevice && accusation),
    "removed by recovery": count(({ wasRemoved }) => wasRemoved),
    "of those, evicted": count(({ wasRemoved, death }) => wasRemoved && !death),
    "starts under a mistake": starts.filter(({ mistake }) => mistake).length,
    "refused under pressure": count(({ death }) => death?.reason === "Evicted"),
    "ended by a boot, with restartPolicy Never": count(({ runsOnce, death }) => runsOnce && death?.reason === "Failed"),
    "starts with a deleted checkpoint": starts.filter(({ deletedCheckpoint }) => deletedCheckpoint).length,
    "pods whose listing another writer dropped": count(({ lostListing }) => lostListing),
    "reboots with the stand-in": starts.filter(({ event, standIn }) => standIn && event === "reboot").length,
    "of those, with a second start of the kubelet": starts.filter(({ startedTwice }) => startedTwice).length,
    "boots with the stand-in and a second plugin": starts.filter((each) => each.standIn && each.hasOtherPlugin).length,
    "pods that it covered": count(({ covered }) => covered),
    "of those, lived": count(({ covered, death }) => covered && !death),
    "of those, still held, as the plugin never returned": count(({ covered, isHeld }) => covered && isHeld),
    "reimages with a stand-in that refuses pods": starts.filter(
      ({ event, standIn }) => standIn?.refusesAfterReimage && event === "reimage",
    ).length,
    "plain GPU pods at a restart": count(isPlainAtRestart),
    ...Object.fromEntries(
      EXCUSE_IDS.map((id) => [`excused: ${id}`, excused.filter(({ excuse }) => excuse === id).length]),
    ),
    "false alarms: possible, and lived": count(({ finding, death }) => finding?.certainty === "possible" && !death),
    "false alarms: said to lack a device that it has": count(
      ({ accusation, lacksDevice }) => accusation && !lacksDevice,
    ),
    "false alarms: plain GPU pod named for its device at a restart": count((pod) => isPlainAlarm(pod, pod.event)),
  };
}

export function sum(all) {
  const totals = {};
  for (const [name, count] of all.flatMap(Object.entries)) totals[name] = (totals[name] ?? 0) + count;
  return totals;
}
