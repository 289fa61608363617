import { isDeepStrictEqual } from "node:util";
import { isValid, type Policy, removalsOf, usesDra } from "../../api/policy.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import {
  ACTIVE_PODS,
  DEVICE_CLASSES,
  DEVICE_TAINT_RULES,
  NODES,
  PODS,
  type Resource,
  resourceName,
  SLICES,
} from "../../kube/resources.ts";
import {
  type DeviceClass,
  type DraNames,
  draNamesOf,
  type RawDeviceClass,
  type RawSlice,
  type RawTaintRule,
  type Slice,
  slimDeviceClass,
  slimSlice,
  slimTaintRule,
  type TaintRule,
} from "../../model/dra.ts";
import { isSameNode, type Node, type RawNode, slimNode } from "../../model/node.ts";
import { isSamePod, isSameToAdmission, type Pod, slimPod } from "../../model/pod.ts";
import type { RawPod } from "../../model/raw-pod.ts";
import { currentPods, isAwaitedHeartbeat, type PlanInput } from "../../plan/index.ts";
import type { Log } from "../../telemetry/log.ts";
import { NodeIndex } from "./node-index.ts";
import { PluginDaemonSets } from "./plugin-daemon-sets.ts";
import { PolicyCache, type PolicyListener } from "./policy-cache.ts";
import { QueuedPods } from "./queued-pods.ts";
import { RecoveryRights } from "./recovery-rights.ts";
import { RefusedPods } from "./refused-pods.ts";

export interface CacheListener extends PolicyListener {
  /** Not for a heartbeat, unless a plan waits for it. */
  onNode(before: Node | undefined, after: Node | undefined): void;
  /** The pods or slices of this node have changed. */
  onContents(nodeName: string): void;
  /** A pod that has an owner to replace it has begun to run. */
  onPodStarted(pod: Pod): void;
  /** The pods that wait for an extended resource have changed. */
  onQueue(): void;
}

const staleAmong = (informers: readonly ({ resource: Resource; isStale: boolean } | undefined)[]): string[] =>
  informers.flatMap((informer) => (informer?.isStale ? resourceName(informer) : []));

/** restock's view of the cluster. A standby keeps it warm too. */
export class Caches {
  readonly policies: PolicyCache;
  readonly nodes: Informer<RawNode, Node>;
  readonly recoveryRights: RecoveryRights;
  readonly #pods: Informer<RawPod, Pod> | undefined;
  readonly #classes: Informer<RawDeviceClass, DeviceClass>;
  readonly #slices: Informer<RawSlice, Slice>;
  readonly #taintRules: Informer<RawTaintRule, TaintRule>;
  readonly #queued: QueuedPods | undefined;
  readonly #refused: RefusedPods | undefined;
  readonly #daemonSets: PluginDaemonSets | undefined;
  readonly #podIndex = new NodeIndex<Pod>();
  readonly #sliceIndex = new NodeIndex<Slice>();
  readonly #started = new Set<object>();
  #draNames: DraNames = new Map();

  constructor(
    client: KubeClient,
    log: Log,
    watchPods: boolean,
    listener: CacheListener,
    private readonly stop: AbortSignal,
  ) {
    const onState = () => listener.onCacheState();
    this.policies = new PolicyCache(client, log, {
      ...listener,
      onPolicy: (before, after) => {
        this.#watchSlicesIfNeeded();
        this.#watchDaemonSetsIfNeeded();
        if (after) this.#watchForRecovery(after);
        listener.onPolicy(before, after);
      },
    });
    this.nodes = new Informer(client, log, {
      resource: NODES,
      // A parsed page of Nodes is the largest thing that restock ever holds.
      pageSize: 50,
      slim: slimNode,
      keyBy: "name",
      onChange(before, after) {
        if (!before || !after || !isSameNode(before, after) || isAwaitedHeartbeat(before, after))
          listener.onNode(before, after);
      },
      onState: () => {
        onState();
        // Not sooner: the API server would take twice as long over the nodes, and a strip waits for those.
        if (this.#pods) this.#start(this.#pods);
      },
    });
    this.#pods = watchPods
      ? new Informer<RawPod, Pod>(client, log, {
          resource: PODS,
          query: { fieldSelector: ACTIVE_PODS },
          slim: slimPod,
          keyBy: "uid",
          onChange: (before, after) => {
            this.#podIndex.replace(before, after);
            const isSame = this.#daemonSets?.isNamed((after?.daemon ?? before?.daemon)?.daemonSet)
              ? isSamePod
              : isSameToAdmission;
            if (before && after && isSame(before, after)) return;
            if (after?.replacedBy && after.stage === "running" && before?.stage !== "running")
              listener.onPodStarted(after);
            if (this.#pods?.state === "synced") listener.onContents((after ?? before)?.nodeName ?? "");
          },
          onState,
        })
      : undefined;
    this.#classes = new Informer<RawDeviceClass, DeviceClass>(client, log, {
      resource: DEVICE_CLASSES,
      optional: true,
      slim: slimDeviceClass,
      keyBy: "uid",
      onChange: (before, after) => {
        if (before?.serves === undefined && after?.serves === undefined) return;
        this.#draNames = draNamesOf(this.#classes.items.values());
        this.#watchSlicesIfNeeded();
        onState();
      },
      onState,
    });
    this.#slices = new Informer<RawSlice, Slice>(client, log, {
      resource: SLICES,
      optional: true,
      slim: slimSlice,
      keyBy: "uid",
      onChange: (before, after) => {
        this.#sliceIndex.replace(before, after);
        const nodeName = (after ?? before)?.nodeName;
        if (nodeName) listener.onContents(nodeName);
        else if (this.#slices.state === "synced") onState();
      },
      onState,
    });
    this.#taintRules = new Informer<RawTaintRule, TaintRule>(client, log, {
      resource: DEVICE_TAINT_RULES,
      optional: true,
      slim: slimTaintRule,
      keyBy: "uid",
      onChange: (before, after) => {
        if (this.#taintRules.state === "synced" && !isDeepStrictEqual(before?.blocks, after?.blocks)) onState();
      },
      onState,
    });
    this.#queued = watchPods ? new QueuedPods(client, log, () => listener.onQueue()) : undefined;
    this.#refused = watchPods ? new RefusedPods(client, log, (name) => listener.onContents(name)) : undefined;
    this.#daemonSets = watchPods ? new PluginDaemonSets(client, log, onState) : undefined;
    this.recoveryRights = new RecoveryRights(client, log, watchPods, onState);
  }

  /** Unscheduled pods are watched only once a value has had to shrink. */
  watchQueue(): void {
    if (this.#queued) this.#start(this.#queued.informer);
  }

  get draNames(): DraNames {
    return this.#draNames;
  }

  start(): void {
    for (const informer of [this.policies.informer, this.nodes, this.#classes]) this.#start(informer);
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
    return this.#pods?.state === "pending";
  }

  /** When each watch was last current, leaving out the optional APIs that the cluster lacks. */
  get lastSyncs(): [kind: string, at: number][] {
    const optional = [this.#classes, this.#slices].filter(
      (informer) => this.#started.has(informer) && !informer.missing,
    );
    return [this.policies.informer, this.nodes, ...(this.#pods ? [this.#pods] : []), ...optional].map(
      ({ resource, lastSync }) => [resource.kind, lastSync],
    );
  }

  /** Whether the pods are listed, and their watch is unbroken. */
  get seesPods(): boolean {
    return this.#pods?.isCurrent ?? false;
  }

  hasPod(uid: string): boolean {
    return [this.#pods, this.#refused?.informer].some((informer) => informer?.items.has(uid));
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
      queued: this.#queued?.all,
      refused: this.#refused?.on(node.name) ?? [],
      daemonSets: this.#daemonSets?.all,
      policies: this.policies.all,
      statuses: this.policies.statuses,
      holdsReleases: this.policies.holdsReleasesOn(node),
      now,
    };
  }

  #podsOn({ name }: Node): PlanInput["pods"] {
    if (!this.#pods) return { freshness: "off" };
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

  /** A large DRA fleet has many slices, so they are watched only once a policy rests on them. */
  #watchSlicesIfNeeded(): void {
    if (!this.policies.all.some((policy) => usesDra(policy, this.#draNames))) return;
    this.#start(this.#slices);
    this.#start(this.#taintRules);
  }

  #watchDaemonSetsIfNeeded(): void {
    this.#daemonSets?.onPolicies(this.policies.all);
    if (this.#daemonSets?.isNeeded) this.#start(this.#daemonSets.informer);
  }

  #watchForRecovery(policy: Policy): void {
    if (removalsOf(policy).length > 0) this.#start(this.recoveryRights);
    if (isValid(policy) && policy.spec.recovery?.deleteRefusedPods && this.#refused)
      this.#start(this.#refused.informer);
  }

  #start(informer: { run(stop: AbortSignal): Promise<void> }): void {
    if (this.#started.has(informer)) return;
    this.#started.add(informer);
    void informer.run(this.stop);
  }
}
