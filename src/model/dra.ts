import type {
  V1alpha3DeviceTaintRule,
  V1beta1Device,
  V1Device,
  V1DeviceClass,
  V1ResourceSlice,
} from "@kubernetes/client-node";
import { byName } from "./collections.ts";
import type { Raw, Wire } from "./wire.ts";
import { identity } from "./wire.ts";

/** Which nodes can use a slice, or one device of it. With neither field, all can. */
type RawReach = Pick<Wire<V1Device>, "nodeName" | "nodeSelector">;

/** In v1beta1, all but a device's name is under `basic`. */
type RawDevice = Wire<V1Device & V1beta1Device>;

export type RawSlice = Raw<V1ResourceSlice>;
export type RawTaintRule = Raw<V1alpha3DeviceTaintRule>;
export type RawDeviceClass = Raw<V1DeviceClass>;

const keepsPodsOff = ({ effect }: { effect?: string | undefined }): boolean =>
  effect === "NoSchedule" || effect === "NoExecute";

const usableFrom = ({ nodeName, nodeSelector }: RawReach, devices: readonly { name: string }[]) => ({
  nodeName,
  affinity: nodeSelector && (nodeSelector.nodeSelectorTerms ?? []),
  names: devices.map(({ name }) => name),
});

export function slimSlice({ metadata, spec = {} }: RawSlice) {
  const usable = (spec.devices ?? [])
    .map((device: RawDevice) => ({ ...(device.basic ?? device), name: device.name ?? "" }))
    .filter(({ taints = [] }) => !taints.some(keepsPodsOff));
  return {
    ...identity(metadata),
    /** Empty for a slice that is not one node's own. */
    nodeName: spec.nodeName ?? "",
    driver: spec.driver ?? "",
    pool: spec.pool?.name ?? "",
    generation: spec.pool?.generation ?? 0,
    slicesInPool: spec.pool?.resourceSliceCount ?? 1,
    /** The devices that no taint keeps from being allocated. */
    devices: spec.perDeviceNodeSelection
      ? usable.map((device) => usableFrom(device, [device]))
      : [usableFrom(spec, usable)],
  };
}
export type Slice = ReturnType<typeof slimSlice>;

export function slimTaintRule({ metadata, spec: { deviceSelector, taint } = {} }: RawTaintRule) {
  const { driver, pool, device, deviceClassName, selectors = [] } = deviceSelector ?? {};
  // Before 1.35 a rule could also select by class or by CEL. restock cannot tell which devices those are.
  const isKnown = deviceSelector !== undefined && deviceClassName === undefined && selectors.length === 0;
  return {
    ...identity(metadata),
    /** The devices that it keeps from being allocated, if any. What is left out matches all. */
    blocks: isKnown && taint && keepsPodsOff(taint) ? { driver, pool, device } : undefined,
  };
}
export type TaintRule = ReturnType<typeof slimTaintRule>;

/** Whose devices a DeviceClass takes. */
export type Drivers = { readonly kind: "one"; readonly name: string } | { readonly kind: "any" | "unknown" };

export interface DeviceClass extends ReturnType<typeof identity> {
  readonly createdAt: number;
  readonly serves: string | undefined;
  readonly drivers: Drivers;
}

/** The extended names that DeviceClasses serve. */
export type DraNames = ReadonlyMap<string, Drivers>;

/** Of two classes for one name the scheduler takes the newer, and then the one that sorts first. */
export const draNamesOf = (classes: Iterable<DeviceClass>): DraNames =>
  new Map(
    [...classes]
      .sort((a, b) => a.createdAt - b.createdAt || byName(b, a))
      .flatMap(({ serves, drivers }) => (serves === undefined ? [] : [[serves, drivers] as const])),
  );
