import { interner } from "./memo.ts";
import { isSidecar, type RawContainerStatus, type RawPod } from "./raw-pod.ts";
import { clip } from "./text.ts";
import { parseTime } from "./time.ts";

/** What a pod is doing, going by the first of its containers that does not run as it should. */
export type Activity =
  | { readonly kind: "running" | "not-started" | "creating" }
  | { readonly kind: "initializing" | "init-not-started"; readonly container: string }
  | { readonly kind: "pull-failed"; readonly image: string; readonly reason: string }
  | { readonly kind: "crash-looping"; readonly container: string; readonly exitCode: number | undefined }
  | { readonly kind: "blocked"; readonly container: string; readonly why: string };

/** What is kept of a DaemonSet's pod, since it may be a device plugin. It holds no time, so that such pods share it. */
export interface Daemon {
  /** `namespace/name`. */
  readonly daemonSet: string;
  readonly activity: Activity;
}

const PULL_FAILURES = /^(ErrImage|ImagePull|ImageInspect|InvalidImageName|RegistryUnavailable|SignatureValidation)/;
const sharedDaemon = interner<Daemon>();

export function activityOfContainer({ name: container, image, state, lastState }: RawContainerStatus): Activity {
  const { reason = "ContainerCreating", message } = state?.waiting ?? {};
  if (state?.running) return { kind: "initializing", container };
  if (state?.terminated || reason === "CrashLoopBackOff")
    return { kind: "crash-looping", container, exitCode: (state?.terminated ?? lastState?.terminated)?.exitCode };
  if (PULL_FAILURES.test(reason)) return { kind: "pull-failed", image, reason };
  if (reason === "ContainerCreating" || reason === "PodInitializing") return { kind: "creating" };
  return { kind: "blocked", container, why: clip(message ? `${reason}: ${message}` : reason, 400) };
}

function activityOf({ spec = {}, status = {} }: RawPod): Activity {
  const { initContainerStatuses = [], containerStatuses = [] } = status;
  const isPassed = ({ name, state }: RawContainerStatus) =>
    spec.initContainers?.some((each) => each.name === name && isSidecar(each))
      ? state?.running
      : state?.terminated?.exitCode === 0;
  const culprit =
    initContainerStatuses.find((each) => !isPassed(each)) ?? containerStatuses.find(({ state }) => !state?.running);
  if (!culprit) return { kind: containerStatuses.length > 0 ? "running" : "not-started" };
  const activity = activityOfContainer(culprit);
  // An earlier init container has run, so the pod has its volumes and its network.
  const isLaterInit = activity.kind === "creating" && initContainerStatuses.indexOf(culprit) > 0;
  return isLaterInit ? { kind: "init-not-started", container: culprit.name } : activity;
}

export const daemonOf = (raw: RawPod, daemonSet: string): Daemon =>
  sharedDaemon({ daemonSet, activity: activityOf(raw) });

/** When the last of its containers started, by the node's clock. */
export const lastContainerStart = ({ status }: RawPod): number =>
  Math.max(0, ...(status?.containerStatuses ?? []).map(({ state }) => parseTime(state?.running?.startedAt) ?? 0));
