// The kubelet's record of which container holds which device. It is only ever read.
import { readFileSync, statSync } from "node:fs";
import { groupBy } from "../model/collections.ts";
import { isKubeletsOwnName } from "../model/kubelet-names.ts";
import { covers, isExtendedName, STAND_IN } from "../model/names.ts";
import { messageOf } from "../model/text.ts";

/** Room for 100,000 devices with long IDs, each of which the file has up to three times. */
const MAX_BYTES = 64 * 2 ** 20;

/** The key under which the kubelet files a device that has no NUMA node. */
const NO_NUMA_NODE = "-1";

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

/** Their IDs, by resource. */
export type HealthyDevices = ReadonlyMap<string, readonly string[]>;

export interface Checkpoint {
  readonly allocations: readonly Allocation[];
  /** As they were when the file was written. It has every resource that the kubelet knew, even one with no device. */
  readonly healthy: HealthyDevices;
}

// The format is that of every kubelet since 1.21. It is checked by hand, since a schema library is too slow to load at a
// boot. Go writes an empty list or map as null.
function wrong(what: string): never {
  throw new Error(`see ${what}`);
}
const asText = (value: unknown, what: string): string => (typeof value === "string" ? value : wrong(what));
const asList = (value: unknown, what: string): unknown[] =>
  value === null || Array.isArray(value) ? (value ?? []) : wrong(what);
const asMap = (value: unknown, what: string): Record<string, unknown> =>
  typeof value === "object" && !Array.isArray(value) ? { ...value } : wrong(what);
const idsByKey = (value: unknown, what: string) =>
  Object.entries(asMap(value, what)).map(
    ([key, ids]) => [key, asList(ids, what).map((id) => asText(id, what))] as const,
  );

function devicesIn(byNumaNode: unknown): Device[] {
  const devices = new Map<string, number[]>();
  for (const [node, ids] of idsByKey(byNumaNode, "DeviceIDs")) {
    if (!/^(-1|\d{1,9})$/.test(node)) wrong("DeviceIDs");
    const numaNodes = node === NO_NUMA_NODE ? [] : [Number(node)];
    for (const id of ids) devices.set(id, devices.get(id)?.concat(numaNodes) ?? numaNodes);
  }
  return [...devices].map(([id, numaNodes]) => ({ id, numaNodes }));
}

function checkpointIn(json: unknown): Checkpoint {
  const { PodDeviceEntries, RegisteredDevices } = asMap(asMap(json, "its top level").Data, "Data");
  const allocations = asList(PodDeviceEntries, "PodDeviceEntries").map((entry) => {
    const { PodUID, ContainerName, ResourceName, DeviceIDs } = asMap(entry, "PodDeviceEntries");
    return {
      podUID: asText(PodUID, "PodUID"),
      container: asText(ContainerName, "ContainerName"),
      resource: asText(ResourceName, "ResourceName"),
      devices: devicesIn(DeviceIDs),
    };
  });
  return { allocations, healthy: new Map(idsByKey(RegisteredDevices, "RegisteredDevices")) };
}

/** Undefined if there is no checkpoint, as after a reimage. Throws if there is one that cannot be used. */
function readCheckpoint(path: string): Checkpoint | undefined {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) return undefined;
  if (!stats.isFile()) throw new Error(`the checkpoint ${path} is not a regular file`);
  if (stats.size === 0) throw new Error(`the checkpoint ${path} is empty`);
  if (stats.size > MAX_BYTES)
    throw new Error(`the checkpoint ${path} is too large: ${stats.size} bytes, and the limit is ${MAX_BYTES}`);
  const text = readFileSync(path, "utf8");
  try {
    return checkpointIn(JSON.parse(text));
  } catch (cause) {
    const why = cause instanceof SyntaxError ? ": it is not JSON" : `, or in an unknown format: ${messageOf(cause)}`;
    throw new Error(`the checkpoint ${path} is corrupt${why}`, { cause });
  }
}

/** Changes whenever the file is replaced or written. */
export function versionOf(path: string): string {
  const stats = statSync(path, { throwIfNoEntry: false });
  return `${stats?.dev}/${stats?.ino}/${stats?.ctimeMs}`;
}

/** A checkpoint that cannot be used counts as none, as it does for the kubelet. */
export function tryCheckpoint(path: string): { checkpoint?: Checkpoint | undefined; problem?: string } {
  try {
    return { checkpoint: readCheckpoint(path) };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}

/** Gives a function that reads the latest checkpoint, once the file is no longer of this version. */
export function followCheckpoint(path: string, version: string): () => Checkpoint | undefined {
  let latest: Checkpoint | undefined;
  return () => {
    const current = versionOf(path);
    if (current !== version) latest = tryCheckpoint(path).checkpoint ?? latest;
    version = current;
    return latest;
  };
}

export interface Wanted {
  /** Names and patterns. */
  readonly resources: readonly string[];
  readonly refuseAfterReimage: readonly string[];
}

/** By resource, the devices that the stand-in lists. With none, the kubelet refuses the pods that ask for it. */
export type Offers = ReadonlyMap<string, readonly Device[]>;

const canRegister = (name: string): boolean => isExtendedName(name) && !isKubeletsOwnName(name) && name !== STAND_IN;

/**
 * It offers only the devices that pods hold, each once: an init container shares its devices with the containers after it.
 *
 * A kubelet that has read a name in its checkpoint refuses that name's pods by itself. But the stand-in cannot verify the
 * file's checksum, so it leaves a name to refuse alone only where the file shows that the node had no such plugin.
 */
export function offersOf(checkpoint: Checkpoint | undefined, { resources, refuseAfterReimage }: Wanted): Offers {
  const held = (checkpoint?.allocations ?? []).filter(
    ({ resource, devices }) => devices.length > 0 && resources.some((each) => covers(each, resource)),
  );
  const offers = new Map<string, Device[]>(
    refuseAfterReimage.filter((name) => checkpoint?.healthy.has(name) ?? true).map((name) => [name, []]),
  );
  for (const [resource, each] of groupBy(held, ({ resource }) => resource))
    offers.set(resource, [...new Map(each.flatMap(({ devices }) => devices).map((one) => [one.id, one])).values()]);
  return new Map([...offers].filter(([name]) => canRegister(name)));
}
