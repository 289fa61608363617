import { isValid } from "../../api/policy.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { ACTIVE_PODS, DEVICE_CLASSES, NODES, PODS, resourceName, SLICES } from "../../kube/resources.ts";
import {
  type DeviceClass,
  type RawDeviceClass,
  type RawSlice,
  type Slice,
  servedNames,
  slimDeviceClass,
  slimSlice,
} from "../../model/dra.ts";
import { isSameNode, type Node, type RawNode, slimNode } from "../../model/node.ts";
import { isSamePod, type Pod, type RawPod, slimPod } from "../../model/pod.ts";
import type { PlanInput } from "../../plan/context.ts";
import type { Log } from "../../telemetry/log.ts";
import { NodeIndex } from "./node-index.ts";
import { PolicyCache, type PolicyListener } from "./policy-cache.ts";

export interface CacheListener extends PolicyListener {
  /** Never for a heartbeat. */
  onNode(before: Node | undefined, after: Node | undefined): void;
  /** The pods or slices of this node have changed. */
  onContents(nodeName: string): void;
}

/** restock's view of the cluster. A standby keeps it warm too. */
export class Caches {
  readonly policies: PolicyCache;
  readonly nodes: Informer<RawNode, Node>;
  readonly #pods: Informer<RawPod, Pod> | undefined;
  readonly #classes: Informer<RawDeviceClass, DeviceClass>;
  readonly #slices: Informer<RawSlice, Slice>;
  readonly #podIndex = new NodeIndex<Pod>();
  readonly #sliceIndex = new NodeIndex<Slice>();
  readonly #started = new Set<object>();
  #served: ReadonlySet<string> = new Set();

  constructor(
    client: KubeClient,
    log: Log,
    watchPods: boolean,
    listener: CacheListener,
    private readonly stop: AbortSignal,
  ) {
    const onState = () => listener.onCacheState();
    const byUid = ({ uid }: { uid: string }) => uid;
    this.policies = new PolicyCache(client, log, {
      ...listener,
      onPolicy: (before, after) => {
        // A large DRA fleet has many slices, so they are watched only once a policy asks about them.
        if (after && isValid(after) && after.spec.draDrivers?.length) this.#start(this.#slices);
        listener.onPolicy(before, after);
      },
    });
    this.nodes = new Informer(client, log, {
      resource: NODES,
      // A parsed page of Nodes is the largest thing that restock ever holds.
      pageSize: 50,
      slim: slimNode,
      keyOf: ({ name }) => name,
      onChange(before, after) {
        if (!before || !after || !isSameNode(before, after)) listener.onNode(before, after);
      },
      onState,
    });
    this.#pods = watchPods
      ? new Informer<RawPod, Pod>(client, log, {
          resource: PODS,
          query: { fieldSelector: ACTIVE_PODS },
          slim: slimPod,
          keyOf: byUid,
          onChange: (before, after) => {
            this.#podIndex.replace(before, after);
            if (before && after && isSamePod(before, after)) return;
            if (this.#pods?.state === "synced") listener.onContents((after ?? before)?.nodeName ?? "");
          },
          onState,
        })
      : undefined;
    this.#classes = new Informer<RawDeviceClass, DeviceClass>(client, log, {
      resource: DEVICE_CLASSES,
      optional: true,
      slim: slimDeviceClass,
      keyOf: byUid,
      onChange: (before, after) => {
        if (before?.serves === after?.serves) return;
        this.#served = servedNames(this.#classes.items.values());
        onState();
      },
      onState,
    });
    this.#slices = new Informer<RawSlice, Slice>(client, log, {
      resource: SLICES,
      optional: true,
      slim: slimSlice,
      keyOf: byUid,
      onChange: (before, after) => {
        this.#sliceIndex.replace(before, after);
        listener.onContents((after ?? before)?.nodeName ?? "");
      },
      onState,
    });
  }

  start(): void {
    for (const informer of [this.policies.informer, this.nodes, this.#classes, this.#pods])
      if (informer) this.#start(informer);
  }

  /** The kinds that no node can be planned without. Pods and slices are not among them: no strip waits for those. */
  get unsyncedKinds(): string[] {
    const unsynced = [this.policies.informer, this.nodes].filter(({ state }) => state !== "synced");
    return [...unsynced, ...(this.#classes.state === "pending" ? [this.#classes] : [])].map(resourceName);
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

  inputFor(node: Node, now: number): PlanInput {
    const slices = this.#slices.state === "synced" ? this.#sliceIndex.on(node.name) : this.#slices.state;
    const pods = this.#podsOn(node);
    return { node, pods, devices: { served: this.#served, slices }, policies: this.policies.all, now };
  }

  #podsOn({ name }: Node): PlanInput["pods"] {
    if (!this.#pods) return "off";
    return this.#pods.state === "synced" ? this.#podIndex.on(name) : "pending";
  }

  #start(informer: { run(stop: AbortSignal): Promise<void> }): void {
    if (this.#started.has(informer)) return;
    this.#started.add(informer);
    void informer.run(this.stop);
  }
}
