export const timestamp = (now: number): string => new Date(now).toISOString().replace(/\.\d+Z$/, "Z");

/** The first of these times that is still to come. */
export function earliest(times: readonly (number | undefined)[], now: number): number | undefined {
  const future = times.filter((at): at is number => at !== undefined && at > now);
  return future.length > 0 ? Math.min(...future) : undefined;
}

export const parseTime = (text: string | null | undefined): number | undefined => Date.parse(text ?? "") || undefined;

/** Replicas' clocks differ a little. A stored time further ahead than that is forged, and would never run out. */
export const isPlausible = (at: number, now: number): boolean => at <= now + 60_000;

/** When a stored clock started. One that has not, or is forged, starts now. */
export const startedOrNow = (at: number | undefined, now: number): number =>
  at !== undefined && isPlausible(at, now) ? at : now;
