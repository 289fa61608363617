// The format of `restock.dev/state`. Each feature of the planner writes its own part, and no other.
// A node can write its own annotations, so only extended names and gate keys are ever read from here.
import * as z from "zod";
import { compareText, sortedSet } from "../../model/collections.ts";
import { isGateKey } from "../../model/names.ts";
import { MAX_COUNT } from "../../model/quantity.ts";
import { flag, inNameOrder, names, storedList, storedName, time } from "./codecs.ts";

/** Raise it when an earlier release's state would be misread, and teach migration.ts that state. */
export const FORMAT = 3;

/** One entry of a policy, as it worked out on this node. */
const declaredSchema = z.object({
  list: z.enum(["advertise", "devicePlugins", "waitFor", "draDrivers", "nodeConditions"]),
  name: z.string().max(317),
  /** The value or the minimum, where it could be worked out. */
  count: z.number().min(0).optional(),
  /** No minimum is given, so what the node had before its boot is wanted. */
  learns: flag,
  allHealthy: flag,
  draDriver: z.string().optional(),
  /** Of a node condition. */
  status: z.string().optional(),
});

/** A name whose value restock writes. */
const advertisedSchema = z.object({
  name: storedName,
  count: z.number().min(1).max(MAX_COUNT).refine(Number.isInteger).optional(),
  /** The node has yet to show the count. */
  lowering: flag,
  /** The kubelet has been seen to write this name too. */
  kubeletWrote: flag,
});

const gateIn = <State extends string, Times extends z.ZodRawShape>(state: State, times: Times) =>
  z.object({
    key: z.string().refine(isGateKey),
    state: z.literal(state),
    ...times,
    timeoutSeconds: z.int32().min(1).optional(),
    onTimeout: z.enum(["Open", "Hold"]).optional(),
  });

const gateSchema = z.discriminatedUnion("state", [
  gateIn("open", {}),
  /** Closed on a starting node. It has no `since` while the node is down. */
  gateIn("starting", { since: time.optional() }),
  /** The two ends of a timeout: still closed, and opened anyway. */
  gateIn("held", { since: time }),
  gateIn("expired", { since: time, lackingSince: time.optional() }),
  /** With `whileRunning`: open while `afterSeconds` runs, open for lack of room under `maxNodes`, and closed. */
  gateIn("lacking", { lackingSince: time }),
  gateIn("over-budget", { lackingSince: time }),
  gateIn("closed-while-running", { lackingSince: time }),
  /** Open again after that. It stays so, because the taint goes only in a later write. */
  gateIn("reopened", {}),
  /** The node booted after it had left the policy. The gate closes if the policy returns. */
  gateIn("due", {}),
  /** Closed, and the record that said why could not be read. */
  gateIn("unknown", {}),
]);

/** How much of a declared name the running node was last seen to have. */
const supplySchema = z.object({
  name: z.string().max(317),
  count: z.number().min(0),
  /** A loss has been announced, and not all of it is back. */
  short: flag,
  /** Since when it has been 0/0, as after a kubelet's restart. */
  zeroSince: time.optional(),
  /** The times of the last few losses. */
  losses: storedList(time, (times) => times.toSorted((a, b) => a - b)),
});

/** What one policy has on one node. A policy that has dropped a name has a second claim, for that name alone. */
const claimSchema = z.object({
  policy: z.string(),
  /** Freezing writes nothing, so a frozen claim is stored in the phase that it had. */
  phase: z.enum(["active", "releasing", "released"]),
  /** When a releasing or released claim became so. */
  since: time.optional(),
  /** The last boot that restock acted on for this claim. It is stored only where it is not `restock.dev/boot`. */
  bootSeen: z.string().optional(),
  /** Left out where it is the default. */
  releaseAfterSeconds: z.int32().min(0).optional(),
  /** What the node must have. Left out where that is not known. */
  resources: z.array(declaredSchema).readonly().optional(),
  // values/
  advertised: storedList(advertisedSchema, inNameOrder),
  /** The names that a new boot zeroes. */
  plugins: names,
  // gate.ts
  gate: gateSchema.optional(),
  // readiness/
  supply: storedList(supplySchema, inNameOrder),
});

/** How many of a plugin's devices the node should have. */
const countSchema = z.object({
  name: storedName,
  count: z.number().min(1).max(MAX_COUNT),
  /** It has not had that many since its boot. */
  owed: flag,
  /** The running node has had less, since then. */
  fell: z.object({ to: z.number().min(0), since: time }).optional(),
});

/** A boot whose cost has yet to be told. */
const bootSchema = z.object({
  seenAt: time,
  /** A pod that was refused before this belongs to an earlier start of the kubelet. */
  refusedFrom: time,
  /** When the devices were seen to be back. */
  backAt: time.optional(),
});

const valuesPart = z.object({
  counts: storedList(countSchema, inNameOrder),
  /** The clocks for pruning. */
  zeroSince: storedList(z.object({ name: storedName, since: time }), inNameOrder),
  /** The names under `devicePlugins` that another manager wrote. A Node from a backup no longer shows that. */
  handPatched: storedList(z.object({ name: storedName, manager: z.string() }), inNameOrder),
});

const readinessPart = z.object({
  /** The node conditions whose writer has not refreshed them since the boot. */
  staleConditions: storedList(z.object({ name: z.string().max(317), heartbeat: time }), inNameOrder),
});

/** A stretch of time in which a container could start without a device of this name. */
const exposureSchema = z.object({
  name: storedName,
  /** The boot, or the making of the Node, was no earlier. */
  from: time,
  /** When restock saw it. From then on the value was no longer stale. */
  seenAt: time,
  /** The value was already 0/0 then, as under the guard. */
  wasZero: flag,
  /** When the plugin was seen to have reported. */
  pluginAt: time.optional(),
});

/** A container that may lack a device. */
const suspectSchema = z.object({
  /** `UID/container/resource`. */
  name: z.string(),
  /** The start of a run that began too early, but whose device the kubelet has listed. */
  clearedRun: time.optional(),
  /** Since when restock has seen the kubelet list no device for it. */
  unlistedSince: time.optional(),
});

const devicesPart = z.object({
  exposed: storedList(exposureSchema, inNameOrder),
  /** The plugins' names that are absent under started pods, which the kubelet starts without a device. */
  absent: storedList(z.object({ name: storedName, from: time }), inNameOrder),
  suspects: storedList(suspectSchema, inNameOrder),
  /** The names for which this kubelet has been seen to fill in `allocatedResourcesStatus`. */
  healthReported: z.object({ kubeletVersion: z.string(), names, upgradedAt: time.optional() }).optional(),
  /** The pods that have had their Event for lacking a device, each as `UID/certainty`. */
  warnedWithoutDevice: storedList(z.string(), sortedSet),
});

/** A plugin that `restartPlugins` is timing, or has restarted. */
const watchedPluginSchema = z.object({
  /** Its DaemonSet, as `namespace/name`. */
  name: z.string().max(317),
  /** Since when the node has been Ready with none of its devices. */
  silentSince: time.optional(),
  /** The UID of the pod that is about to be deleted. */
  restarting: z.string().optional(),
  /** When that was decided; and once the pod has gone, when that was seen. */
  restartedAt: time.optional(),
  /** Since then the name has not returned, and the node has not booted. */
  spent: flag,
});

export const stateSchema = z.object({
  format: z.literal(FORMAT),
  claims: storedList(claimSchema, (claims) =>
    claims.toSorted(
      (a, b) => compareText(a.policy, b.policy) || compareText(a.phase, b.phase) || (a.since ?? 0) - (b.since ?? 0),
    ),
  ),
  /** When a new boot was seen. */
  bootedAt: time.optional(),
  lastBoot: bootSchema.optional(),
  bootToldAt: time.optional(),
  ...valuesPart.shape,
  ...readinessPart.shape,
  ...devicesPart.shape,
  watchedPlugins: storedList(watchedPluginSchema, inNameOrder),
  /** The pods that were at risk in the last plan, and so have had their Event, each as `UID/reason`. */
  warned: storedList(z.string(), sortedSet),
  /** When the list of labels in use last changed. */
  labelsListedAt: time.optional(),
});

export type Declared = z.output<typeof declaredSchema>;
export type Advertised = z.output<typeof advertisedSchema>;
export type Gate = z.output<typeof gateSchema>;
export type Supply = z.output<typeof supplySchema>;
export type Count = z.output<typeof countSchema>;
export type Boot = z.output<typeof bootSchema>;
export type Claim = z.output<typeof claimSchema>;
export type Exposure = z.output<typeof exposureSchema>;
export type Suspect = z.output<typeof suspectSchema>;
export type WatchedPlugin = z.output<typeof watchedPluginSchema>;
export type ValuesPart = z.output<typeof valuesPart>;
export type ReadinessPart = z.output<typeof readinessPart>;
export type DevicesPart = z.output<typeof devicesPart>;
export type State = z.output<typeof stateSchema>;

export const EMPTY_STATE: State = stateSchema.decode({ format: FORMAT });

const CLOSED: readonly Gate["state"][] = ["starting", "held", "closed-while-running", "unknown"];

/** Whether the gate wants its taint on the node. */
export const isClosed = (gate: Gate | undefined): boolean => gate !== undefined && CLOSED.includes(gate.state);
