import { type Policy, selects } from "../api/policy.ts";
import type { KubeClient } from "../kube/client.ts";
import { errorFields } from "../kube/errors.ts";
import { EventRecorder } from "../kube/events.ts";
import { isYoung, type Node } from "../model/node.ts";
import { isDaemon, type Pod } from "../model/pod.ts";
import {
  changesNoPlan,
  claimsOn,
  type IsProtected,
  labelsUsedBy,
  racesKubelet,
  UNKNOWN_POLICY,
} from "../plan/index.ts";
import type { Log } from "../telemetry/log.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import { Caches } from "./cache/caches.ts";
import { setGauges } from "./gauges.ts";
import { Announcer } from "./node/announcer.ts";
import { GateBudget, RestartBudget } from "./node/budgets.ts";
import { Contests } from "./node/contests.ts";
import { isSameInStatus, isShrinking, type NodeResult } from "./node/node-result.ts";
import { type Job, KeyedQueue, PRIORITY, type Priority, type Trigger } from "./node/queue.ts";
import { Reconciler } from "./node/reconciler.ts";
import { Recoverer } from "./node/recoverer.ts";
import { StatusWriter } from "./policy-status/writer.ts";

export interface ControllerOptions {
  readonly identity: string;
  readonly concurrency: number;
  readonly watchPods: boolean;
  readonly metricsNodeNames: boolean;
  isLeader(): boolean;
}

const QUEUE = { name: "nodes" };
const FAILURES_BEFORE_REPORT = 3;

/** Decides which nodes to reconcile and when, and holds what came of it. */
export class Controller {
  readonly #stop = new AbortController();
  readonly #nodeResults = new Map<string, NodeResult>();
  /** Of every node with devices, whether or not a policy selects it. */
  readonly #protection = new Map<string, IsProtected>();
  readonly #shrinking = new Set<string>();
  readonly #contests = new Contests();
  readonly #caches: Caches;
  readonly #queue: KeyedQueue;
  readonly #events: EventRecorder;
  readonly #announcer: Announcer;
  readonly #gateBudget: GateBudget;
  readonly #restartBudget: RestartBudget;
  readonly #recoverer: Recoverer;
  readonly #reconciler: Reconciler;
  readonly #status: StatusWriter;

  constructor(
    private readonly client: KubeClient,
    private readonly log: Log,
    private readonly metrics: Metrics,
    private readonly options: ControllerOptions,
  ) {
    const fence = () => {
      if (!options.isLeader()) throw new Error("this replica is not the leader");
    };
    const caches = new Caches(
      client,
      log,
      options.watchPods,
      {
        onNode: (before, after) => this.#onNode(before, after),
        onPolicy: (before, after) => this.#onPolicy(before, after),
        onPod: (node, others, versions) => this.#onPod(node, others, versions),
        onContents: (name) => this.#onContents(name),
        onPodStarted: (pod) => this.#recoverer.onPodStarted(pod),
        onQueue: () => this.#onQueue(),
        onPolicyStatus: () => this.#status.touch(),
        onCacheState: () => this.#enqueue("cache-changed"),
      },
      this.#stop.signal,
    );
    this.#caches = caches;
    this.#events = new EventRecorder(client, {
      instance: options.identity,
      fence,
      onDropped(error) {
        metrics.eventsDropped.inc();
        if (error) log.warn(errorFields(error), "cannot record an Event");
      },
    });
    this.#announcer = new Announcer(log, metrics, this.#events);
    this.#gateBudget = new GateBudget(caches.nodes, (name) => this.#replan(name, PRIORITY.bulk, "gate-budget-changed"));
    this.#restartBudget = new RestartBudget(caches.nodes);
    this.#recoverer = new Recoverer({
      client,
      caches,
      announcer: this.#announcer,
      fence,
      replan: (name) => this.#replan(name, PRIORITY.single, "recovery-changed"),
    });
    this.#reconciler = new Reconciler({
      client,
      caches,
      contests: this.#contests,
      gateBudget: this.#gateBudget,
      restartBudget: this.#restartBudget,
      recoverer: this.#recoverer,
      announcer: this.#announcer,
      metrics,
      fence,
    });
    this.#queue = new KeyedQueue({
      concurrency: options.concurrency,
      work: (job) => this.#work(job),
      onAdd: () => metrics.queueAdds.inc(QUEUE),
      onRetry: (name, error, failures) => this.#onRetry(name, error, failures),
    });
    this.#status = new StatusWriter(client, log, {
      caches,
      nodeResults: this.#nodeResults,
      isActive: () => this.#isActive,
      isBusy: () => this.#queue.depth > options.concurrency || caches.isListingPods,
      fence,
    });
    metrics.queueAdds.inc(QUEUE, 0);
    metrics.queueRetries.inc(QUEUE, 0);
  }

  /** The kinds that have yet to be listed before it is ready. */
  get unsyncedKinds(): string[] {
    return this.#caches.unsyncedKinds;
  }

  start(): void {
    this.#caches.startNeeded();
    void this.#status.run(this.#stop.signal);
    void this.#recoverer.run(this.#stop.signal);
    setInterval(() => this.#contests.sweep(performance.now()), 15_000).unref();
  }

  /** Whatever was known as a leader is stale by the next time, so each term starts from nothing. */
  onLeadership(): void {
    this.#queue.clear();
    this.#nodeResults.clear();
    this.#protection.clear();
    this.#status.reset();
    this.#enqueue("became-leader");
  }

  /** Takes no more work, and resolves when what is under way has ended. */
  async stop(): Promise<void> {
    this.#stop.abort();
    this.#queue.clear();
    await this.#queue.idle();
    await this.#events.flush();
  }

  refreshGauges(): void {
    this.metrics.queueDepth.set(QUEUE, this.#queue.depth);
    this.metrics.leader.set({ name: "restock" }, this.options.isLeader() ? 1 : 0);
    const nodeResults = this.#isActive ? this.#nodeResults : undefined;
    setGauges(this.metrics, this.#caches, nodeResults, this.#protection.values(), this.options.metricsNodeNames);
  }

  get #isActive(): boolean {
    return !this.#stop.signal.aborted && this.options.isLeader() && this.#caches.canPlan;
  }

  #enqueue(trigger: Trigger, wanted: (node: Node) => boolean = () => true): void {
    this.#status.touch();
    if (!this.#isActive) return;
    for (const node of this.#caches.nodes.items.values()) {
      if (wanted(node)) this.#queue.add(node.name, this.#priorityOf(node, PRIORITY.bulk), trigger);
    }
  }

  #replan(name: string, priority: Priority, trigger: Trigger): void {
    if (this.#isActive) this.#queue.add(name, priority, trigger);
  }

  #priorityOf(node: Node, otherwise: Priority): Priority {
    return racesKubelet(node, this.#caches.policies.all, this.client.now()) ? PRIORITY.urgent : otherwise;
  }

  #onNode(before: Node | undefined, after: Node | undefined): void {
    for (const budget of [this.#gateBudget, this.#restartBudget])
      budget.onNode((after ?? before)?.name ?? "", this.client.now());
    if (!after) {
      if (before) this.#record(before.name, undefined);
    } else if (this.#isActive) {
      // A recreated Node races the kubelet just as a new boot does.
      const isNew = before?.uid !== after.uid && isYoung(after, this.client.now());
      if (before?.ready === "Unknown" && after.ready !== "Unknown") this.#contests.outageEnded(after.name);
      this.#queue.add(after.name, isNew ? PRIORITY.urgent : this.#priorityOf(after, PRIORITY.single), "node-changed");
    }
  }

  #onPolicy(before: Policy | undefined, after: Policy | undefined): void {
    const versions = [before, after].filter((policy) => policy !== undefined);
    if (after?.kind === "broken")
      this.log.error(
        { policy: after.name, err: after.error },
        "the policy is invalid; its resources and taints stay as they are until it is fixed",
      );
    for (const budget of [this.#gateBudget, this.#restartBudget]) budget.keepOnly(this.#caches.policies.all);
    this.#announcer.declare(this.#caches.policies.all);
    this.#enqueue(
      "policy-changed",
      (node) =>
        node.taints.length > 0 ||
        versions.some(
          (policy) =>
            selects(policy, node) ||
            claimsOn(node).some((claim) => [policy.name, UNKNOWN_POLICY].includes(claim.policy)),
        ),
    );
  }

  #onPod(node: Node, others: readonly Pod[], versions: readonly Pod[]): void {
    const last = this.#nodeResults.get(node.name);
    if (last?.unusedLabels?.size) {
      const unusedLabels = labelsUsedBy(versions, node, last.unusedLabels, this.client.now());
      this.#nodeResults.set(node.name, { ...last, unusedLabels });
    }
    const isRunning = this.#queue.isRunning(node.name);
    // On a node that no policy selects, only the stand-in's pod counts.
    if (!last && !isRunning && !versions.some(isDaemon)) return;
    // A plan that is under way is about to replace the last.
    if (!changesNoPlan(node, others, versions, isRunning ? undefined : last)) this.#onContents(node.name);
  }

  #onContents(name: string): void {
    if (this.#nodeResults.has(name) || this.#protection.has(name) || this.#queue.isRunning(name))
      this.#replan(name, PRIORITY.single, "pods-or-slices-changed");
  }

  #onQueue(): void {
    for (const name of this.#shrinking) this.#replan(name, PRIORITY.single, "queued-pods-changed");
  }

  async #work(job: Job): Promise<void> {
    if (!this.#isActive) return;
    const reconciled = await this.#reconciler.reconcile(job, this.#nodeResults.get(job.key));
    const { nodeResult, wakeAt, plannedAt = 0, resourceVersion } = reconciled;
    this.#announcer.planned(job, reconciled);
    this.#queue.dropAddedBefore(job.key, plannedAt);
    // The watch may bring restock's own write before the reply does.
    if (this.#caches.nodes.items.get(job.key)?.resourceVersion === resourceVersion)
      this.#queue.dropTrigger(job.key, "node-changed");
    this.#record(job.key, nodeResult);
    if (wakeAt !== undefined) this.#queue.addAfter(job.key, wakeAt - this.client.now());
  }

  #onRetry(name: string, error: unknown, failures: number): void {
    if (!this.#isActive) return;
    this.metrics.queueRetries.inc(QUEUE);
    this.log.warn({ node: name, failures, ...errorFields(error) }, "cannot reconcile the node; it will be tried again");
    if (failures >= FAILURES_BEFORE_REPORT) this.#record(name, this.#reconciler.failed(name, error));
  }

  #record(name: string, nodeResult: NodeResult | undefined): void {
    if (nodeResult?.isProtected && this.#caches.nodes.items.has(name))
      this.#protection.set(name, nodeResult.isProtected);
    else this.#protection.delete(name);
    const matters =
      nodeResult &&
      nodeResult.results.length + nodeResult.releases.length + nodeResult.orphanedGates.length > 0 &&
      this.#caches.nodes.items.has(name);
    if (matters && isShrinking(nodeResult)) {
      this.#shrinking.add(name);
      this.#caches.watchQueue();
    } else this.#shrinking.delete(name);
    const [before, after] = [this.#nodeResults.get(name), matters ? nodeResult : undefined];
    if (after) this.#nodeResults.set(name, after);
    else this.#nodeResults.delete(name);
    // Summing up takes every node's result, and most plans find nothing new.
    if (!isSameInStatus(before, after)) this.#status.touch();
  }
}
