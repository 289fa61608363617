// The kubelet's record of which container holds which device. It is only ever read.
import { readFileSync, statSync } from "node:fs";
import * as z from "zod";
import { groupBy } from "../model/collections.ts";
import { isKubeletsOwnName } from "../model/kubelet-names.ts";
import { covers, isExtendedName } from "../model/names.ts";

/** Room for about 40,000 devices. Parsing more would take the stand-in past 80 MiB of memory. */
const MAX_BYTES = 2 * 2 ** 20;

/** The key under which the kubelet files a device that has no NUMA node. */
const NO_NUMA_NODE = "-1";

// The format of every kubelet since 1.21. Go writes an empty list or map as null.
const schema = z.object({
  Data: z.object({
    PodDeviceEntries: z
      .array(
        z.object({
          PodUID: z.string(),
          ContainerName: z.string(),
          ResourceName: z.string(),
          DeviceIDs: z.record(z.string().regex(/^(-1|\d{1,9})$/), z.array(z.string()).nullable()).nullable(),
        }),
      )
      .nullable(),
  }),
});

export interface Device {
  readonly id: string;
  readonly numaNodes: readonly number[];
}

/** The devices of one resource that one container holds. */
export interface Allocation {
  readonly podUID: string;
  readonly container: string;
  readonly resource: string;
  readonly devices: readonly Device[];
}

/** By resource, the devices that the stand-in lists. With none, the kubelet refuses the pods that ask for it. */
export type Offers = ReadonlyMap<string, readonly Device[]>;

function devicesIn(byNumaNode: Record<string, string[] | null>): Device[] {
  const places = Object.entries(byNumaNode).flatMap(([node, ids]) => (ids ?? []).map((id) => ({ id, node })));
  return [...groupBy(places, ({ id }) => id)].map(([id, each]) => ({
    id,
    numaNodes: each.filter(({ node }) => node !== NO_NUMA_NODE).map(({ node }) => Number(node)),
  }));
}

/** Undefined if there is no checkpoint, as after a reimage. Throws if there is one that cannot be used. */
export function readCheckpoint(path: string): Allocation[] | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) return undefined;
  if (!stats.isFile()) throw new Error(`the checkpoint ${path} is not a regular file`);
  if (stats.size === 0) throw new Error(`the checkpoint ${path} is empty`);
  if (stats.size > MAX_BYTES)
    throw new Error(`the checkpoint ${path} is too large: ${stats.size} bytes, and the limit is ${MAX_BYTES}`);
  const text = readFileSync(path, "utf8");
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (cause) {
    throw new Error(`the checkpoint ${path} is corrupt: it is not JSON`, { cause });
  }
  const { data, error } = schema.safeParse(json);
  if (!data) {
    const where = error.issues[0]?.path.join(".") || "its top level";
    throw new Error(`the checkpoint ${path} is corrupt, or in an unknown format: see ${where}`);
  }
  return (data.Data.PodDeviceEntries ?? []).map((entry) => ({
    podUID: entry.PodUID,
    container: entry.ContainerName,
    resource: entry.ResourceName,
    devices: devicesIn(entry.DeviceIDs ?? {}),
  }));
}

const canRegister = (name: string): boolean => isExtendedName(name) && !isKubeletsOwnName(name);

/** The allocations that these names and patterns cover. */
export const covered = (allocations: readonly Allocation[], declared: readonly string[]): Allocation[] =>
  allocations.filter(
    ({ resource, devices }) =>
      devices.length > 0 && canRegister(resource) && declared.some((each) => covers(each, resource)),
  );

/** Only the devices that pods hold, each once: an init container shares its devices with the containers after it. */
export const offersOf = (allocations: readonly Allocation[]): Offers =>
  new Map(
    [...groupBy(allocations, ({ resource }) => resource)].map(([resource, each]) => [
      resource,
      [...new Map(each.flatMap(({ devices }) => devices).map((device) => [device.id, device])).values()],
    ]),
  );

export const refusalsOf = (names: readonly string[]): Offers =>
  new Map(names.filter(canRegister).map((name) => [name, []]));
