// Whether the node has the stand-in. It is drawn apart from the rest of a history, so it does not change the other draws.
import { seeded } from "../random.ts";

export const SIX_MINUTES_LATE = "six-minutes-late";

/** Few histories have a reboot, so these seeds all begin with one, on a node that has the stand-in. */
const isRebootSeed = (seed) => seed >= 10_000 && seed < 11_000;
/** In these, the plugin then stays away for longer than the five minutes for which a kubelet remembers it. */
const isLateSeed = (seed) => seed >= 10_990 && seed < 11_000;

function beginningWithReboot({ seed, starts: [first, ...later], ...history }) {
  const { newDisk: _disk, deletesCheckpoint: _checkpoint, latecomer: _latecomer, ...kept } = first;
  const plugin = isLateSeed(seed) ? SIX_MINUTES_LATE : first.plugin;
  const starts = [{ ...kept, event: "reboot", recreated: false, plugin }, ...later];
  return { seed, ...history, pluginRunsAs: "pod", starts };
}

/** When a plugin for another resource comes, at each boot. */
const OTHER_PLUGIN = [undefined, "before-kubelet", "during-turn", "after-turn"];

/** After a reboot, the kubelet may start a second time before the plugin is back. */
function withTroubles(history) {
  const { chance, pick } = seeded(`${history.seed}/troubles`);
  const mayStartTwice = ({ event, plugin }) => event === "reboot" && !["at-once", "after-admission"].includes(plugin);
  const starts = history.starts.map((start) =>
    mayStartTwice(start) && chance(0.6) ? { ...start, startsTwice: true } : start,
  );
  const otherPlugin = pick(OTHER_PLUGIN);
  return { ...history, starts, ...(otherPlugin && { otherPlugin }) };
}

export function withStandIn(history) {
  const { chance } = seeded(`${history.seed}/stand-in`);
  const standIn = { refusesAfterReimage: chance(0.5) };
  if (isRebootSeed(history.seed)) return withTroubles({ ...beginningWithReboot(history), standIn });
  const boots = history.starts.filter(({ event }) => event !== "restart");
  // It is not for a plugin on the host that registers as soon as the kubelet listens.
  const isSuited = history.pluginRunsAs === "pod" || boots.every(({ plugin }) => plugin !== "at-once");
  const odds = boots.some(({ event }) => event === "reboot") ? 0.6 : 0.25;
  return boots.length > 0 && isSuited && chance(odds) ? withTroubles({ ...history, standIn }) : history;
}
