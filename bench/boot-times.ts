// When things happened at a boot, by the kubelet's own log. So all times are of one clock, and none is the stand-in's word.

/** With this, the device manager logs each container that it admits. */
export const LOGGING = "--vmodule=event=3,manager=3";

const DAY_MS = 86_400_000;

/** The times of day, in milliseconds, of the lines with this message that also hold `text`. */
function timesOf(log, message, text = "") {
  const lines = log.matchAll(new RegExp(`^\\w\\d{4} (\\d\\d):(\\d\\d):([\\d.]+) .*\\] "${message}".*${text}`, "gm"));
  return [...lines].map(
    ([, hours, minutes, seconds]) => ((hours * 60 + Number(minutes)) * 60 + Number(seconds)) * 1000,
  );
}

/** A boot may span midnight. */
const between = (from, to) => ((to - from + DAY_MS * 1.5) % DAY_MS) - DAY_MS / 2;

/** For a boot at which the stand-in has come and gone, and no real plugin has come yet. A margin is negative if it was missed. */
export function bootTimes(log, resource) {
  const [socket] = timesOf(log, "Starting device plugin registration server");
  const [request] = timesOf(log, "Got registration request from device plugin with resource", resource);
  const [options] = timesOf(log, "Device plugin connected", resource);
  const [list] = timesOf(log, "Processed device updates for resource", resource);
  const admissions = timesOf(log, "Need devices to allocate for pod");
  const [hangUp] = timesOf(log, "ListAndWatch ended unexpectedly for device plugin", resource);
  const times = {
    requestMs: between(socket, request),
    optionsMs: between(socket, options),
    listMs: between(socket, list),
    listMarginMs: between(list, admissions[0]),
    leavingMarginMs: between(admissions.at(-1), hangUp),
  };
  if (Object.values(times).some(Number.isNaN))
    throw new Error(
      `the kubelet's log lacks a step: ${JSON.stringify({ socket, request, options, list, admissions, hangUp })}`,
    );
  return times;
}
