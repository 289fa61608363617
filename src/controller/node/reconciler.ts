import { isDeepStrictEqual } from "node:util";
import { pause } from "../../kube/backoff.ts";
import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { getNode, listSlicesOn, patchNode, patchNodeStatus } from "../../kube/nodes.ts";
import type { Node } from "../../model/node.ts";
import { messageOf } from "../../model/text.ts";
import { earliest } from "../../model/time.ts";
import {
  afterFailedWrites,
  hasLanded,
  isBackedOff,
  type Plan,
  type PlanInput,
  planNode,
  type Subject,
  statusPatch,
  taintPatch,
  takesBudget,
} from "../../plan/index.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import type { Caches } from "../cache/caches.ts";
import type { Announcer } from "./announcer.ts";
import type { GateBudget, RestartBudget } from "./budgets.ts";
import type { Contests } from "./contests.ts";
import { type NodeResult, nodeResultOf, type Reconciled } from "./node-result.ts";
import type { Job } from "./queue.ts";
import type { Recoverer } from "./recoverer.ts";

export interface ReconcilerParts {
  readonly client: KubeClient;
  readonly caches: Caches;
  readonly contests: Contests;
  readonly gateBudget: GateBudget;
  readonly restartBudget: RestartBudget;
  readonly recoverer: Recoverer;
  readonly announcer: Announcer;
  readonly metrics: Metrics;
  fence(): void;
}

/** A run that needs more requests than this is losing to another writer, and goes back to the queue. */
const MAX_STEPS = 12;
const WATCH_LAG_MS = 500;

/** Brings one node to its plan. It plans again only if a write did not land as planned, or was a step on the way. */
export class Reconciler {
  constructor(private readonly parts: ReconcilerParts) {}

  async reconcile({ key: name, firstAddedAt, lastAddedAt }: Job, last: NodeResult | undefined): Promise<Reconciled> {
    const { client, caches, contests, gateBudget, restartBudget, recoverer } = this.parts;
    let conflict: unknown;
    let writes = 0;
    for (let step = 0; step < MAX_STEPS; step++) {
      const node = caches.nodes.items.get(name);
      if (!node) return { nodeResult: undefined };
      const [now, plannedAt] = [client.now(), performance.now()];
      const contested = contests.on(name, plannedAt);
      const input = { ...caches.inputFor(node, now), contests: contested.contests, unusedLabels: last?.unusedLabels };
      const plan = await this.#plan(input);
      let current = node;
      try {
        if (plan.needsFreshPolicies) await caches.policies.confirm(step === 0 ? lastAddedAt : plannedAt);
        if (input.policies !== caches.policies.all) continue;
        const afterStatus = await this.#writeStatus(input, plan, firstAddedAt);
        if (afterStatus) {
          writes++;
          if (!plan.isFinal || !hasLanded(afterStatus, plan)) continue;
          current = afterStatus;
        }
        const afterTaints = await this.#writeTaints(input, plan, current);
        if (afterTaints) {
          writes++;
          if (!plan.isFinal || !isDeepStrictEqual(afterTaints.taints, plan.taints)) continue;
          current = afterTaints;
        }
        // A write may have begun a contest, which the result must tell of.
        if (current !== node && contests.on(name, performance.now()).contests.length > 0) continue;
        gateBudget.settled(name);
        restartBudget.onNode(name, now);
        const recovering = recoverer.recover(input, plan.recoveries);
        const ownWakes = [contested.wakeAt, recovering.wakeAt].map((at) => at && now + Math.ceil(at - plannedAt));
        return {
          nodeResult: nodeResultOf(plan, recovering.problems),
          writes,
          wakeAt: earliest([plan.wakeAt, ...ownWakes], now),
          plannedAt,
          resourceVersion: current.resourceVersion,
        };
      } catch (error) {
        if (hasStatus(error, 404) && (await this.#isGone(name))) return { nodeResult: undefined };
        if (!hasStatus(error, 409)) throw error;
        conflict = error;
        if (caches.nodes.items.get(name)?.resourceVersion === current.resourceVersion)
          caches.nodes.remember(await getNode(client, name));
      }
    }
    throw (
      conflict ?? new Error(`the node still differs after ${MAX_STEPS} writes; is an admission webhook undoing them?`)
    );
  }

  /** The result for a node whose writes keep failing, so that its policies do not call it ready. */
  failed(name: string, error: unknown): NodeResult | undefined {
    const { client, caches, contests } = this.parts;
    const node = caches.nodes.items.get(name);
    if (!node) return undefined;
    const input = { ...caches.inputFor(node, client.now()), contests: contests.on(name, performance.now()).contests };
    const plan = planNode(input);
    return {
      ...nodeResultOf(plan),
      results: plan.results.map((result) => afterFailedWrites(result, messageOf(error))),
    };
  }

  #isGone(name: string): Promise<boolean> {
    return getNode(this.parts.client, name).then(
      () => false,
      (error) => hasStatus(error, 404),
    );
  }

  /** Once the watch has shown a node's own record, it has shown every record that any leader wrote before it. */
  async #awaitWatch({ resourceVersion }: Node): Promise<void> {
    const deadline = performance.now() + WATCH_LAG_MS;
    while (!this.parts.caches.nodes.hasReached(resourceVersion)) {
      if (performance.now() > deadline)
        throw new Error(
          "restock's copy of the nodes is out of date, so it is waiting before it closes a gate or restarts a plugin",
        );
      await pause(10);
    }
  }

  async #plan(given: PlanInput): Promise<Plan> {
    this.parts.metrics.plans.inc();
    let input = given;
    let plan = planNode(input);
    if (plan.dueToClose.length > 0) {
      // Its record is written, so the taint is next.
      if (takesBudget(input.node)) await this.#awaitWatch(input.node);
      input = { ...input, overBudget: this.parts.gateBudget.ask(input.node, plan.dueToClose) };
      plan = planNode(input);
    }
    const due = plan.pluginRestarts.filter(({ dueAt }) => dueAt <= input.now);
    if (due.length > 0 && this.parts.caches.recoveryRights.allows("delete")) {
      if (due.some(({ isRecorded }) => isRecorded)) await this.#awaitWatch(input.node);
      const { allowed, wakeAt } = this.parts.restartBudget.ask(input.node, due, input.policies, input.now);
      input = { ...input, allowedRestarts: allowed };
      plan = planNode(input);
      plan = { ...plan, wakeAt: earliest([plan.wakeAt, wakeAt], input.now) };
    }
    if (!plan.needsFreshSlices) return plan;
    // The kubelet deletes its slices just before it reports a new boot, and the cache may still hold them. Values do not
    // wait for that read: they are written with the gate as it is, and the next step looks at the slices.
    const shared =
      typeof input.devices.slices === "string" ? [] : input.devices.slices.filter(({ nodeName }) => !nodeName);
    const isDeferred = plan.changes.some(({ action }) => action !== "prune");
    const slices = isDeferred ? "pending" : [...(await listSlicesOn(this.parts.client, input.node.name)), ...shared];
    plan = planNode({ ...input, devices: { ...input.devices, slices } });
    return isDeferred ? { ...plan, isFinal: false } : plan;
  }

  #wrote(node: Node, subject: Subject, what: unknown, forOutage = false): void {
    // The same write in a new boot is no sign of a fight.
    const content = JSON.stringify([what, node.uid, node.boot]);
    this.parts.contests.wrote(node.name, { subject, content, forOutage }, performance.now());
  }

  /** The status goes first, so a gate never opens ahead of it. Gives the node that came back, if anything was written. */
  async #writeStatus(input: PlanInput, plan: Plan, since: number): Promise<Node | undefined> {
    const { client, caches, announcer, fence } = this.parts;
    const { node } = input;
    const patch = statusPatch(node, plan);
    if (!patch || (plan.changes.length === 0 && isBackedOff(input, { kind: "record" }))) return undefined;
    const reply = caches.nodes.remember(await patchNodeStatus(client, node.name, patch, fence));
    for (const { resource, to, cause } of plan.changes)
      this.#wrote(node, { kind: "resource", name: resource }, to, cause.kind === "node-unknown");
    if (plan.changes.length === 0 && !input.contests?.some(({ backedOff }) => backedOff))
      this.#wrote(node, { kind: "record" }, [plan.annotations, plan.conditions.map(({ message }) => message)]);
    announcer.statusWritten(node, plan, performance.now() - since);
    return reply;
  }

  async #writeTaints(input: PlanInput, plan: Plan, node: Node): Promise<Node | undefined> {
    const { client, caches, announcer, fence } = this.parts;
    const patch = taintPatch(node, plan);
    if (!patch || isBackedOff(input, { kind: "taints" })) return undefined;
    // The records are the count for `maxNodes`. A running node's taint that came before its record would escape it.
    const closesRunningNode = plan.dueToClose.length > 0 && plan.taintChanges.some(({ action }) => action === "add");
    if (closesRunningNode && !hasLanded(node, plan)) return undefined;
    const reply = caches.nodes.remember(await patchNode(client, node.name, patch, fence));
    this.#wrote(
      node,
      { kind: "taints" },
      plan.taintChanges.map(({ action, key }) => action + key),
    );
    announcer.taintsWritten(node, plan);
    return reply;
  }
}
