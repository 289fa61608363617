// What DRA gives a node.
import { unmetPlacement } from "../kubelet/placement.ts";
import { groupBy } from "../model/collections.ts";
import type { Drivers, Slice, TaintRule } from "../model/dra.ts";
import type { Node } from "../model/node.ts";
import type { PlanInput } from "./input.ts";

const isBlocked = ({ driver, pool }: Slice, device: string, rules: readonly TaintRule[]): boolean =>
  rules.some(
    ({ blocks }) =>
      blocks &&
      (blocks.driver ?? driver) === driver &&
      (blocks.pool ?? pool) === pool &&
      (blocks.device ?? device) === device,
  );

/** Like the scheduler, counts only a pool's newest generation, and only once all of its slices are there. */
export function countDevices(
  slices: readonly Slice[],
  node: Node,
  driver: string | undefined,
  taintRules: readonly TaintRule[] = [],
): number {
  const reaches = ({ nodeName, affinity }: Slice["devices"][number]) =>
    nodeName ? nodeName === node.name : !unmetPlacement({ nodeSelector: [], affinity, tolerations: [] }, node);
  const ofDriver = slices.filter((slice) => driver === undefined || slice.driver === driver);
  let count = 0;
  for (const pool of groupBy(ofDriver, (slice) => `${slice.driver} ${slice.pool}`).values()) {
    const newest = Math.max(...pool.map(({ generation }) => generation));
    const current = pool.filter(({ generation }) => generation === newest);
    if (current.some(({ slicesInPool }) => slicesInPool !== current.length)) continue;
    for (const slice of current)
      for (const { names } of slice.devices.filter(reaches))
        count += names.filter((name) => !isBlocked(slice, name, taintRules)).length;
  }
  return count;
}

export const driversFor = ({ devices }: PlanInput, name: string, draDriver?: string): Drivers | undefined =>
  draDriver === undefined ? devices.draNames.get(name) : { kind: "one", name: draDriver };

/** A DeviceClass alone shows nothing, since it may be for other nodes. */
export const hasDraDevices = (input: PlanInput, name: string, draDriver?: string): boolean =>
  Number(draDevicesFor(input, name, draDriver)) > 0;

/** The node's DRA devices that can stand for an extended name, or undefined if DRA has no part in that name. */
export function draDevicesFor(input: PlanInput, name: string, draDriver?: string): number | "pending" | undefined {
  const {
    node,
    devices: { slices, taintRules },
  } = input;
  const drivers = driversFor(input, name, draDriver);
  if (!drivers) return undefined;
  if (slices === "pending") return slices;
  if (slices === "unavailable" || drivers.kind === "unknown") return 0;
  return countDevices(slices, node, drivers.kind === "one" ? drivers.name : undefined, taintRules);
}
