// What a pod takes of a node.

import { memoized } from "./memo.ts";
import { type Amounts, parseAmounts, type RawAmounts } from "./quantity.ts";
import { isSidecar, type RawContainer, type RawContainerStatus, type RawPod, statusOf } from "./raw-pod.ts";

interface Demand {
  containers: (RawAmounts | undefined)[];
  init: { sidecar: boolean; requests: RawAmounts | undefined }[];
  podLevel: RawAmounts | undefined;
  overhead: RawAmounts | undefined;
  /** What a kubelet has allocated after a pod-level resize. It includes the overhead. */
  allocated: RawAmounts | undefined;
}

function addAmounts(total: Map<string, number>, amounts: Amounts): Map<string, number> {
  for (const [name, amount] of amounts) total.set(name, (total.get(name) ?? 0) + amount);
  return total;
}

/** The kubelet's formula: max(containers + sidecars, each init container + the sidecars before it) + overhead. */
function totalRequests({ containers, init, podLevel, overhead, allocated }: Demand): Amounts {
  const sidecars = new Map<string, number>();
  const peaks: Amounts[] = [];
  for (const { sidecar, requests } of init) {
    if (sidecar) addAmounts(sidecars, parseAmounts(requests));
    else peaks.push(addAmounts(parseAmounts(requests), sidecars));
  }
  const total = containers.map(parseAmounts).reduce(addAmounts, sidecars);
  for (const peak of peaks) for (const [name, amount] of peak) total.set(name, Math.max(total.get(name) ?? 0, amount));
  for (const [name, amount] of parseAmounts(podLevel)) total.set(name, amount);
  addAmounts(total, parseAmounts(overhead));
  for (const [name, amount] of parseAmounts(allocated)) if (podLevel && name in podLevel) total.set(name, amount);
  return new Map([...total].filter(([, amount]) => amount > 0));
}

const sharedRequests = memoized((demand: Demand) => JSON.stringify(demand), totalRequests);

type Reading = (status: RawContainerStatus | undefined) => RawAmounts | undefined;

/** The pod's total, with each container's spec overlaid by what `read` takes from its status. */
function totalOf({ spec = {}, status }: RawPod, read: Reading, allocated?: RawAmounts): Amounts {
  const requests = (container: RawContainer, statuses: readonly RawContainerStatus[] | undefined) => {
    const overlay = read(statusOf(container, statuses));
    return overlay ? { ...container.resources?.requests, ...overlay } : container.resources?.requests;
  };
  return sharedRequests({
    containers: (spec.containers ?? []).map((container) => requests(container, status?.containerStatuses)),
    init: (spec.initContainers ?? []).map((container) => ({
      sidecar: isSidecar(container),
      requests: requests(container, status?.initContainerStatuses),
    })),
    podLevel: spec.resources?.requests,
    overhead: spec.overhead,
    allocated: spec.resources && allocated,
  });
}

/** The three differ only while a resize is under way. Otherwise they are one shared object. */
export interface Requests {
  /** What the kubelet has allocated, and admits again at its next start. */
  readonly requests: Amounts;
  /** What the spec asks, which is all that a reimaged kubelet knows. */
  readonly specRequests: Amounts;
  /** What the containers run with. Where it is more, the kubelet holds that against the pods after this one. */
  readonly actualRequests: Amounts;
}

export function requestsOf(raw: RawPod): Requests {
  const specRequests = totalOf(raw, () => undefined);
  const { containerStatuses = [], allocatedResources } = raw.status ?? {};
  if (!allocatedResources && !containerStatuses.some((status) => status.allocatedResources))
    return { requests: specRequests, specRequests, actualRequests: specRequests };
  return {
    requests: totalOf(raw, (status) => status?.allocatedResources, allocatedResources),
    specRequests,
    actualRequests: totalOf(
      raw,
      (status) => status?.resources?.requests ?? status?.allocatedResources,
      allocatedResources,
    ),
  };
}
