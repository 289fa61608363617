// The kubelet's eviction manager judges each pod before any other rule does, whether or not the pod is running already.
import { own } from "../model/collections.ts";
import type { Node } from "../model/node.ts";
import type { Pod } from "../model/pod.ts";
import { tolerates } from "../model/taint.ts";

const PRESSURES = ["DiskPressure", "MemoryPressure", "PIDPressure"];
const MEMORY_TAINT = { key: "node.kubernetes.io/memory-pressure", effect: "NoSchedule" };

/** The pressure conditions that the node reports. */
export const pressuresOn = ({ otherConditions }: Node): string[] =>
  PRESSURES.filter((type) => own(otherConditions, type) === "True");

/** A critical pod is always admitted. Memory pressure alone refuses only BestEffort pods that do not tolerate it. */
export const isRefusedUnder = (pressures: readonly string[], pod: Pod): boolean =>
  !pod.critical &&
  pressures.some((type) => type !== "MemoryPressure" || (pod.bestEffort && !tolerates(pod.tolerations, MEMORY_TAINT)));
