import { groupBy } from "./collections.ts";

interface RawMeta {
  name: string;
  uid?: string;
  resourceVersion?: string;
}

export interface RawSlice {
  metadata: RawMeta;
  spec?: { nodeName?: string; driver?: string; pool?: { name?: string; generation?: number }; devices?: unknown[] };
}

export interface RawDeviceClass {
  metadata: RawMeta;
  spec?: { extendedResourceName?: string };
}

const identity = ({ name, uid = "", resourceVersion = "" }: RawMeta) => ({ name, uid, resourceVersion });

export const slimSlice = ({ metadata, spec }: RawSlice) => ({
  ...identity(metadata),
  nodeName: spec?.nodeName ?? "",
  driver: spec?.driver ?? "",
  pool: spec?.pool?.name ?? "",
  generation: spec?.pool?.generation ?? 0,
  devices: spec?.devices?.length ?? 0,
});
export type Slice = ReturnType<typeof slimSlice>;

export const slimDeviceClass = ({ metadata, spec }: RawDeviceClass) => ({
  ...identity(metadata),
  serves: spec?.extendedResourceName,
});
export type DeviceClass = ReturnType<typeof slimDeviceClass>;

export const servedNames = (classes: Iterable<DeviceClass>): Set<string> =>
  new Set([...classes].flatMap(({ serves }) => serves ?? []));

/** Like the scheduler, counts only each pool's newest generation: older slices linger while a driver replaces them. */
export function countDevices(slices: readonly Slice[], driver: string): number {
  const ofDriver = slices.filter((slice) => slice.driver === driver);
  let count = 0;
  for (const pool of groupBy(ofDriver, (slice) => slice.pool).values()) {
    const newest = Math.max(...pool.map(({ generation }) => generation));
    for (const { generation, devices } of pool) if (generation === newest) count += devices;
  }
  return count;
}
