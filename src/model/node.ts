import { isDeepStrictEqual } from "node:util";
import type { V1Node, V1NodeCondition } from "@kubernetes/client-node";
import { own, type Strings } from "./collections.ts";
import { type Writers, writersOf } from "./managed-fields.ts";
import { forLast, interner, memoized, sharedText } from "./memo.ts";
import { STAND_IN } from "./names.ts";
import { type Amounts, parseAmounts, type RawAmounts } from "./quantity.ts";
import type { Taint } from "./taint.ts";
import { parseTime } from "./time.ts";
import type { Patch, Raw, Wire } from "./wire.ts";

export const RESOURCES_READY = "ExtendedResourcesReady";
export const RESTART_SAFE = "KubeletRestartSafe";
export const OWN_CONDITIONS: readonly string[] = [RESOURCES_READY, RESTART_SAFE];
export const PAUSED = "restock.dev/paused";

export interface Condition {
  readonly type: string;
  readonly status: string;
  readonly reason?: string | undefined;
  readonly message?: string | undefined;
  readonly lastTransitionTime?: string | undefined;
}

export type RawNode = Raw<V1Node>;
export type NodePatch = Patch<Wire<V1Node>>;

/** What decisions need of a Node. Images and addresses, which are most of its size, are dropped. */
export interface Node extends Writers {
  readonly name: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly createdAt: number;
  readonly labels: Strings;
  readonly annotations: Strings;
  readonly taints: readonly Taint[];
  readonly capacity: Amounts;
  readonly allocatable: Amounts;
  /** `bootID/machineID/systemUUID`; any part may be empty. */
  readonly boot: string;
  readonly kubeletVersion: string;
  readonly ready: string | undefined;
  /** When the kubelet last reported its status, by the node's clock. */
  readonly reportedAt: number;
  /** restock's own conditions only. */
  readonly conditions: readonly Condition[];
  /** Of all other conditions only the status, by type: their times and messages change with each heartbeat. */
  readonly otherConditions: Strings;
  /** When each condition was last refreshed, by type, for those whose writer does so and is not the kubelet. */
  readonly heartbeats: Readonly<Record<string, number>>;
}

const sharedAmounts = memoized((raw: RawAmounts) => JSON.stringify(raw), parseAmounts, 1000);
const sharedTaints = interner<readonly Taint[]>();
const sharedStatuses = interner<Strings>();

const isOwn = ({ type }: Pick<Condition, "type">): boolean => OWN_CONDITIONS.includes(type);

/** The kubelet writes these anew with its report of a boot. */
const KUBELETS_CONDITIONS = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];
const NO_HEARTBEATS = {};

function heartbeatsOf(conditions: readonly Wire<V1NodeCondition>[]): Node["heartbeats"] {
  const refreshed = conditions
    .filter(({ type }) => !KUBELETS_CONDITIONS.includes(type))
    .flatMap(({ type, lastHeartbeatTime, lastTransitionTime }) => {
      const heartbeat = parseTime(lastHeartbeatTime) ?? 0;
      return heartbeat > (parseTime(lastTransitionTime) ?? Infinity) ? [[type, heartbeat] as const] : [];
    });
  return refreshed.length > 0 ? Object.fromEntries(refreshed) : NO_HEARTBEATS;
}

export function slimNode({ metadata, spec, status }: RawNode): Node {
  const conditions = status?.conditions ?? [];
  const ready = conditions.find(({ type }) => type === "Ready");
  const { bootID = "", machineID = "", systemUUID = "", kubeletVersion = "" } = status?.nodeInfo ?? {};
  const capacity = sharedAmounts(status?.capacity ?? {});
  const { kubeletWrote, othersWrote } = writersOf(metadata.managedFields ?? [], capacity);
  return {
    name: metadata.name,
    uid: metadata.uid ?? "",
    resourceVersion: metadata.resourceVersion ?? "",
    createdAt: parseTime(metadata.creationTimestamp) ?? 0,
    labels: metadata.labels ?? {},
    annotations: metadata.annotations ?? {},
    taints: sharedTaints(spec?.taints ?? []),
    capacity,
    allocatable: sharedAmounts(status?.allocatable ?? {}),
    boot: [bootID, machineID, systemUUID].map((part) => part.replaceAll("/", "_")).join("/"),
    kubeletVersion: sharedText(kubeletVersion),
    ready: ready?.status,
    reportedAt: parseTime(ready?.lastHeartbeatTime) ?? 0,
    conditions: conditions.filter(isOwn).map(({ type, status, reason, message, lastTransitionTime }) => ({
      type: sharedText(type),
      status,
      reason: reason && sharedText(reason),
      message: message && sharedText(message),
      lastTransitionTime: lastTransitionTime ?? undefined,
    })),
    otherConditions: sharedStatuses(
      Object.fromEntries(conditions.filter((each) => !isOwn(each)).map(({ type, status }) => [type, status])),
    ),
    heartbeats: heartbeatsOf(conditions),
    kubeletWrote,
    othersWrote,
  };
}

/** True for a heartbeat, and for a change in what is dropped. */
export const isSameNode = (a: Node, b: Node): boolean =>
  isDeepStrictEqual(
    { ...a, resourceVersion: b.resourceVersion, heartbeats: b.heartbeats, reportedAt: b.reportedAt },
    b,
  );

/** The node's resources. The stand-in's own is only a signal, so it is left out. */
export const namesOn = forLast(({ capacity, allocatable }: Node): readonly string[] =>
  [...new Set([...capacity.keys(), ...allocatable.keys()])].filter((name) => name !== STAND_IN),
);

export const bootIdOf = ({ boot }: Node): string => boot.slice(0, boot.indexOf("/"));

export const isPaused = (node: Node): boolean => own(node.annotations, PAUSED) === "true";

export const isOutOfService = (node: Node): boolean =>
  node.taints.some(({ key }) => key === "node.kubernetes.io/out-of-service");

export const isDown = (node: Node): boolean => node.ready === "Unknown" || isOutOfService(node);

export const isUp = (node: Node): boolean => node.ready === "True" && !isDown(node);

export const isYoung = (node: Node, now: number): boolean => now - node.createdAt < 600_000;

export const conditionOf = (node: Node, type: string): Condition | undefined =>
  node.conditions.find((condition) => condition.type === type);

const NFD_RESOURCES = /(^|\.)nfd\.node\.kubernetes\.io\/extended-resources$/;

/** The resources that Node Feature Discovery owns, in any instance. It leaves its default domain out of the list. */
export const namesOwnedByNfd = forLast(({ annotations }: Node): readonly string[] =>
  Object.keys(annotations)
    .flatMap((key) => (NFD_RESOURCES.test(key) ? (own(annotations, key)?.split(",") ?? []) : []))
    .map((name) => (name.includes("/") ? name.trim() : `feature.node.kubernetes.io/${name}`)),
);
