import { isDeepStrictEqual } from "node:util";
import { daemonSetsNamedBy, isValid, type Policy, removalsOf, usesDra } from "../../api/policy.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Cached, Informer, type InformerOptions, type RawObject } from "../../kube/informer.ts";
import {
  ACTIVE_PODS,
  DAEMON_SETS,
  DEVICE_CLASSES,
  DEVICE_TAINT_RULES,
  FAILED_PODS,
  NODES,
  PODS,
  type Resource,
  resourceName,
  SLICES,
  UNSCHEDULED_PODS,
} from "../../kube/resources.ts";
import { refusedFor } from "../../kubelet/refusal.ts";
import { asksForAny } from "../../model/container.ts";
import { slimDeviceClass } from "../../model/device-class.ts";
import {
  type DeviceClass,
  type DraNames,
  draNamesOf,
  type RawDeviceClass,
  type RawSlice,
  type RawTaintRule,
  type Slice,
  slimSlice,
  slimTaintRule,
  type TaintRule,
} from "../../model/dra.ts";
import { isSameNode, type Node, type RawNode, slimNode } from "../../model/node.ts";
import { isSamePod, isSameToAdmission, type Pod, slimPod } from "../../model/pod.ts";
import type { RawPod } from "../../model/raw-pod.ts";
import { identity } from "../../model/wire.ts";
import { type DaemonSet, type RawWorkload, slimDaemonSet } from "../../model/workload.ts";
import { BOOT_PATIENCE_MS, currentPods, isAwaitedHeartbeat, type PlanInput } from "../../plan/index.ts";
import type { Log } from "../../telemetry/log.ts";
import { PolicyCache, type PolicyListener } from "./policy-cache.ts";
import { RecoveryRights } from "./recovery-rights.ts";

/** Pods or slices, by the node they are on; under "", the slices that are no one node's own. */
class NodeIndex<T extends { readonly uid: string; readonly nodeName: string }> {
  readonly #byNode = new Map<string, readonly T[]>();

  on(nodeName: string): readonly T[] {
    return this.#byNode.get(nodeName) ?? [];
  }

  /** Lists are replaced, never edited, so a plan that is under way keeps a consistent view. */
  replace(before: T | undefined, after: T | undefined): void {
    if (before) {
      const rest = this.on(before.nodeName).filter(({ uid }) => uid !== before.uid);
      if (rest.length > 0) this.#byNode.set(before.nodeName, rest);
      else this.#byNode.delete(before.nodeName);
    }
    if (after) this.#byNode.set(after.nodeName, this.on(after.nodeName).concat(after));
  }
}

export interface CacheListener extends PolicyListener {
  /** Not for a heartbeat, unless a plan waits for it. */
  onNode(before: Node | undefined, after: Node | undefined): void;
  /** A pod has come or gone, or has changed in a way that a plan can see. `others` are the node's other pods. */
  onPod(node: Node, others: readonly Pod[], versions: readonly Pod[]): void;
  /** The refused pods or the slices of this node have changed. */
  onContents(nodeName: string): void;
  /** A pod that has an owner to replace it has begun to run. */
  onPodStarted(pod: Pod): void;
  /** The pods that wait for an extended resource have changed. */
  onQueue(): void;
}

const staleAmong = (informers: readonly { resource: Resource; isStale: boolean }[]): string[] =>
  informers.flatMap((informer) => (informer.isStale ? resourceName(informer) : []));

interface Runner {
  run(stop: AbortSignal): Promise<void>;
}

/** restock's view of the cluster. A standby keeps it warm too. */
export class Caches {
  readonly policies: PolicyCache;
  readonly nodes: Informer<RawNode, Node>;
  readonly recoveryRights: RecoveryRights;
  readonly #pods: Informer<RawPod, Pod>;
  readonly #queued: Informer<RawPod, Pod>;
  readonly #refused: Informer<RawPod, Pod>;
  readonly #daemonSets: Informer<RawWorkload, Cached & { readonly daemonSet: DaemonSet }>;
  readonly #classes: Informer<RawDeviceClass, DeviceClass>;
  readonly #slices: Informer<RawSlice, Slice>;
  readonly #taintRules: Informer<RawTaintRule, TaintRule>;
  /** Those that have yet to start, each with when it is needed. */
  readonly #unstarted: Map<Runner, () => boolean>;
  readonly #podIndex = new NodeIndex<Pod>();
  readonly #refusedIndex = new NodeIndex<Pod>();
  readonly #sliceIndex = new NodeIndex<Slice>();
  #draNames: DraNames = new Map();
  /** The DaemonSets that policies name as their plugins. */
  #plugins = new Set<string | undefined>();
  /** Undefined after a change, until a plan asks for it. */
  #queue: readonly Pod[] | undefined;
  #hasShrunk = false;

  constructor(
    client: KubeClient,
    log: Log,
    private readonly watchPods: boolean,
    private readonly listener: CacheListener,
    private readonly stop: AbortSignal,
  ) {
    const onState = () => {
      listener.onCacheState();
      this.startNeeded();
    };
    const informer = <Raw extends RawObject, T extends Cached>(options: InformerOptions<Raw, T>) =>
      new Informer(client, log, { onState, ...options });
    const podsIn = (fieldSelector: string) => ({ resource: PODS, query: { fieldSelector }, slim: slimPod });
    const onQueue = () => {
      this.#queue = undefined;
      listener.onQueue();
    };

    this.policies = new PolicyCache(client, log, {
      ...listener,
      onPolicy: (before, after) => {
        this.#plugins = new Set(this.policies.all.flatMap(daemonSetsNamedBy));
        this.startNeeded();
        listener.onPolicy(before, after);
      },
    });
    this.nodes = informer({
      resource: NODES,
      // A parsed page of Nodes is the largest thing that restock ever holds.
      pageSize: 50,
      slim: slimNode,
      keyBy: "name",
      onChange(before, after) {
        if (!before || !after || !isSameNode(before, after) || isAwaitedHeartbeat(before, after))
          listener.onNode(before, after);
      },
    });
    this.#pods = informer({ ...podsIn(ACTIVE_PODS), onChange: (before, after) => this.#onPod(before, after) });
    this.#queued = informer({
      ...podsIn(UNSCHEDULED_PODS),
      onChange: (before, after) => {
        if (!(before && after) && asksForAny((after ?? before)?.containers ?? []) && this.#queued.state === "synced")
          onQueue();
      },
      onState: onQueue,
    });
    this.#refused = informer({
      ...podsIn(FAILED_PODS),
      onChange: (...versions) => {
        const [before, after] = versions.map((pod) => (pod && refusedFor(pod) ? pod : undefined));
        // A StatefulSet deletes its refused pod at once, and the cost of the boot is told later.
        const gone = before && !after ? { ...before, terminating: true } : undefined;
        this.#refusedIndex.replace(before, after ?? gone);
        if (gone) setTimeout(() => this.#refusedIndex.replace(gone, undefined), 2 * BOOT_PATIENCE_MS).unref();
        if (before ?? after) listener.onContents((after ?? before)?.nodeName ?? "");
      },
    });
    this.#daemonSets = informer({
      resource: DAEMON_SETS,
      optional: true,
      slim: (raw: RawWorkload) => ({ ...identity(raw.metadata), daemonSet: slimDaemonSet(raw) }),
      // A DaemonSet's status changes with each of its pods, and is no reason to plan.
      onChange: (before, after) => {
        if (
          this.#plugins.has((after ?? before)?.daemonSet.id) &&
          !isDeepStrictEqual(before?.daemonSet, after?.daemonSet)
        )
          onState();
      },
    });
    this.#classes = informer({
      resource: DEVICE_CLASSES,
      optional: true,
      slim: slimDeviceClass,
      onChange: (before, after) => {
        if (before?.serves === undefined && after?.serves === undefined) return;
        this.#draNames = draNamesOf(this.#classes.items.values());
        onState();
      },
    });
    this.#slices = informer({
      resource: SLICES,
      optional: true,
      slim: slimSlice,
      onChange: (before, after) => {
        this.#sliceIndex.replace(before, after);
        if (isDeepStrictEqual(before && { ...before, resourceVersion: after?.resourceVersion }, after)) return;
        const nodeName = (after ?? before)?.nodeName;
        if (nodeName) listener.onContents(nodeName);
        else if (this.#slices.state === "synced") onState();
      },
    });
    this.#taintRules = informer({
      resource: DEVICE_TAINT_RULES,
      optional: true,
      slim: slimTaintRule,
      onChange: (before, after) => {
        if (this.#taintRules.state === "synced" && !isDeepStrictEqual(before?.blocks, after?.blocks)) onState();
      },
    });
    this.recoveryRights = new RecoveryRights(client, log, watchPods, onState);

    const some = (needs: (policy: Policy) => unknown) => this.policies.all.some(needs);
    const needsRefused = (policy: Policy) =>
      isValid(policy) && (policy.spec.devicePlugins ?? policy.spec.recovery?.deleteRefusedPods);
    const restsOnSlices = () => some((policy) => usesDra(policy, this.#draNames));
    this.#unstarted = new Map<Runner, () => boolean>([
      [this.policies.informer, () => true],
      [this.nodes, () => true],
      [this.#classes, () => true],
      // Not sooner: the API server would take twice as long over the nodes, and a strip waits for those.
      [this.#pods, () => watchPods && !this.nodes.isOnFirstList],
      [this.#queued, () => watchPods && this.#hasShrunk],
      [this.#refused, () => watchPods && !this.nodes.isOnFirstList && some(needsRefused)],
      [this.#daemonSets, () => watchPods && this.#plugins.size > 0],
      // A large DRA fleet has many slices.
      [this.#slices, restsOnSlices],
      [this.#taintRules, restsOnSlices],
      [this.recoveryRights, () => some((policy) => removalsOf(policy).length > 0)],
    ]);
  }

  startNeeded(): void {
    for (const [runner, isNeeded] of this.#unstarted)
      if (isNeeded() && this.#unstarted.delete(runner)) void runner.run(this.stop);
  }

  /** Unscheduled pods are watched only once a value has had to shrink. */
  watchQueue(): void {
    this.#hasShrunk = true;
    this.startNeeded();
  }

  get draNames(): DraNames {
    return this.#draNames;
  }

  /** The kinds that restock needs, and has not listed. Pods and slices are not among them: no strip waits for those. */
  get unsyncedKinds(): string[] {
    const unsynced = [this.policies.informer, this.nodes].filter(({ state }) => state !== "synced");
    return [...unsynced, ...(this.#classes.state === "pending" ? [this.#classes] : [])].map(resourceName);
  }

  /** With no CRD, each node is served from its own record. */
  get canPlan(): boolean {
    const knowsPolicies = this.policies.informer.state === "synced" || this.policies.lacksCrd;
    return knowsPolicies && this.nodes.state === "synced" && this.#classes.state !== "pending";
  }

  get hasDra(): boolean {
    return this.#slices.state !== "unavailable";
  }

  get isListingPods(): boolean {
    return this.watchPods && this.#pods.state === "pending";
  }

  /** When each watch was last current, leaving out the optional APIs that the cluster lacks. */
  get lastSyncs(): [kind: string, at: number][] {
    const optional = [this.#classes, this.#slices].filter(
      (informer) => !this.#unstarted.has(informer) && !informer.missing,
    );
    return [this.policies.informer, this.nodes, ...(this.watchPods ? [this.#pods] : []), ...optional].map(
      ({ resource, lastSync }) => [resource.kind, lastSync],
    );
  }

  /** Whether the pods are listed, and their watch is unbroken. */
  get seesPods(): boolean {
    return this.#pods.isCurrent;
  }

  hasPod(uid: string): boolean {
    return [this.#pods, this.#refused].some((informer) => informer.items.has(uid));
  }

  /** The stale caches among those that a policy's readiness rests on; with no policy, that every policy's does. */
  staleFor(policy: Policy | undefined): string[] {
    const usesSlices = policy !== undefined && usesDra(policy, this.#draNames) && this.hasDra;
    return staleAmong([this.nodes, this.policies.informer, ...(usesSlices ? [this.#slices, this.#taintRules] : [])]);
  }

  inputFor(node: Node, now: number): PlanInput {
    return {
      node,
      pods: this.#podsOn(node),
      devices: {
        draNames: this.#draNames,
        slices: this.#slicesOn(node),
        taintRules: [...this.#taintRules.items.values()],
      },
      queued: this.#queuedPods(),
      refused: this.#refusedIndex.on(node.name),
      daemonSets: this.#pluginDaemonSets(),
      policies: this.policies.all,
      statuses: this.policies.statuses,
      holdsReleases: this.policies.holdsReleasesOn(node),
      now,
    };
  }

  #podsOn({ name }: Node): PlanInput["pods"] {
    if (!this.watchPods) return { freshness: "off" };
    const items = this.#pods.isCurrent ? this.#podIndex.on(name) : undefined;
    const kinds = staleAmong([this.nodes, this.policies.informer, this.#pods]);
    if (kinds.length > 0) return { freshness: "stale", kinds, items };
    return items ? currentPods(items) : { freshness: this.#pods.isOnFirstList ? "listing" : "interrupted" };
  }

  #slicesOn({ name }: Node): PlanInput["devices"]["slices"] {
    if (this.#slices.state !== "synced") return this.#slices.state;
    const isBehind = this.#slices.isStale || this.#taintRules.isStale || this.#taintRules.state === "pending";
    return isBehind ? "pending" : [...this.#sliceIndex.on(name), ...this.#sliceIndex.on("")];
  }

  #queuedPods(): PlanInput["queued"] {
    if (this.#queued.state !== "synced") return undefined;
    this.#queue ??= [...this.#queued.items.values()].filter(({ containers }) => asksForAny(containers));
    return this.#queue;
  }

  #pluginDaemonSets(): PlanInput["daemonSets"] {
    const { isOnFirstList, isCurrent, items } = this.#daemonSets;
    if (!isCurrent) return isOnFirstList && this.watchPods ? "pending" : undefined;
    return [...items.values()].map(({ daemonSet }) => daemonSet).filter(({ id }) => this.#plugins.has(id));
  }

  #onPod(before: Pod | undefined, after: Pod | undefined): void {
    this.#podIndex.replace(before, after);
    if (after?.replacedBy && after.stage === "running" && before?.stage !== "running")
      this.listener.onPodStarted(after);
    const versions = [before, after].filter((pod) => pod !== undefined);
    const node = this.nodes.items.get(versions[0]?.nodeName ?? "");
    if (!node || this.#pods.state !== "synced") return;
    const isSame = this.#plugins.has((after?.daemon ?? before?.daemon)?.daemonSet) ? isSamePod : isSameToAdmission;
    if (before && after && isSame(before, after)) return;
    const others = this.#podIndex.on(node.name).filter((pod) => pod !== after);
    this.listener.onPod(node, others, versions);
  }
}
