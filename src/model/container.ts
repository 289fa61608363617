import { interner, sharedText } from "./memo.ts";
import { isNativeName } from "./names.ts";
import { type Amounts, parseAmount } from "./quantity.ts";
import { isSidecar, type RawContainer, type RawContainerStatus, type RawPod, statusOf } from "./raw-pod.ts";
import { parseTime } from "./time.ts";

/** A container that requests extended resources. The kubelet hands out devices, and judges them, container by container. */
export interface Container {
  readonly name: string;
  readonly role: "main" | "sidecar" | "init";
  readonly resources: readonly string[];
  /** Those of which it requests 0. It gets no device, but the kubelet wants their plugin all the same. */
  readonly zeroRequests: readonly string[];
  /** `waiting`: for its first start, or for another. `finished`: it will not run again. */
  readonly state: "waiting" | "running" | "finished";
  /** When it last started, by the node's clock, unless that run is known to have ended with an earlier boot. */
  readonly startedAt: number | undefined;
  readonly restarts: number;
  /** The resources for which `allocatedResourcesStatus` shows a device. */
  readonly devices: readonly string[];
}

const NONE: readonly never[] = [];
const sharedNames = interner<string[]>();

/** How the runtime, and the kubelet when even the runtime has forgotten, report a container that a reboot ended. */
const LOST_IN_A_BOOT = ["Unknown", "ContainerStatusUnknown"];

/** For a status that lists no containers, as some virtual kubelets write. */
const IN_A_RUNNING_POD = { main: "running", sidecar: "running", init: "finished" } as const;

function stateOf(status: RawContainerStatus | undefined, restartPolicy: string): Container["state"] {
  const { running, terminated } = status?.state ?? {};
  if (running) return "running";
  const isOver = restartPolicy === "Never" || (restartPolicy === "OnFailure" && !terminated?.exitCode);
  return terminated && isOver ? "finished" : "waiting";
}

function lastStartOf({ state, lastState }: RawContainerStatus): number | undefined {
  const ended = state?.terminated ?? lastState?.terminated;
  const run = state?.running ?? (LOST_IN_A_BOOT.includes(ended?.reason ?? "") ? undefined : ended);
  return parseTime(run?.startedAt);
}

export function containersOf({ spec = {}, status = {} }: RawPod): readonly Container[] {
  const found: Container[] = [];
  const add = (raw: RawContainer, role: Container["role"], restartPolicy: string) => {
    const requests = Object.entries(raw.resources?.requests ?? {}).filter(([name]) => !isNativeName(name));
    if (requests.length === 0) return;
    const resources = requests.filter(([name, amount]) => parseAmount(name, amount)).map(([name]) => name);
    const shown = statusOf(raw, role === "main" ? status.containerStatuses : status.initContainerStatuses);
    found.push({
      name: sharedText(raw.name),
      role,
      resources: sharedNames(resources),
      zeroRequests: sharedNames(requests.map(([name]) => name).filter((name) => !resources.includes(name))),
      state:
        shown || status.phase !== "Running"
          ? stateOf(shown, raw.restartPolicy ?? restartPolicy)
          : IN_A_RUNNING_POD[role],
      startedAt: shown && lastStartOf(shown),
      // A wiped disk takes the count with it, but not the last state.
      restarts: shown?.restartCount || Number(shown?.lastState?.terminated !== undefined),
      devices: sharedNames(shown?.allocatedResourcesStatus?.map(({ name }) => name).sort() ?? []),
    });
  };
  const { initContainers = [], containers = [], restartPolicy = "Always" } = spec;
  const initPolicy = restartPolicy === "Never" ? "Never" : "OnFailure";
  for (const raw of initContainers) add(raw, isSidecar(raw) ? "sidecar" : "init", initPolicy);
  for (const raw of containers) add(raw, "main", restartPolicy);
  return found.length > 0 ? found : NONE;
}

/** The requested names that a DRA driver serves for this pod. A DeviceClass's implicit name can be served no other way. */
export function draResourcesOf({ status }: RawPod, requests: Amounts): readonly string[] {
  const mappings = status?.extendedResourceClaimStatus?.requestMappings ?? [];
  const served = [...requests.keys()].filter(
    (name) =>
      name.startsWith("deviceclass.resource.kubernetes.io/") ||
      mappings.some(({ resourceName }) => resourceName === name),
  );
  return served.length > 0 ? sharedNames(served) : NONE;
}

export const asksForAny = (containers: readonly Container[]): boolean =>
  containers.some(({ resources }) => resources.length > 0);
