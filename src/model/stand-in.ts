// What the stand-in says on its own Node once its turn is over. A node can forge it, so it bears only on that node.
import * as z from "zod";

export const STAND_IN = "restock.dev/stand-in";

export const MAX_LOST_DEVICES = 100;

const names = z.array(z.string()).default([]);

export const standInReportSchema = z.object({
  bootID: z.string(),
  /** The names and patterns that it was told to answer for. */
  resources: names,
  /** The names that it registered with the devices that pods hold, and those that it registered with none. */
  registered: names,
  refusing: names,
  leftAt: z.string(),
  /** The pods whose device the plugin did not bring back. */
  lostDevices: z.array(z.object({ namespace: z.string(), name: z.string(), resource: z.string() })).default([]),
});

export type StandInReport = z.output<typeof standInReportSchema>;
