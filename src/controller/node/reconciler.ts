import type { KubeClient } from "../../kube/client.ts";
import { hasStatus } from "../../kube/errors.ts";
import { getNode, listSlicesOn, patchNode, patchNodeStatus } from "../../kube/nodes.ts";
import { reasonOf } from "../../kubelet/refusal.ts";
import type { Node } from "../../model/node.ts";
import { messageOf } from "../../model/text.ts";
import { earliest } from "../../model/time.ts";
import { statusPatch, taintPatch } from "../../plan/patch.ts";
import { planNode } from "../../plan/plan-node.ts";
import { orphanedGateKeys } from "../../plan/steps/gate.ts";
import type { Plan, PlanInput, PolicyResult, Problem } from "../../plan/types.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import type { Caches } from "../cache/caches.ts";
import type { NodeResult } from "../policy-status/summary.ts";
import type { Announcer } from "./announcer.ts";
import type { Contested, Contests } from "./contests.ts";
import type { Job } from "./queue.ts";

export interface ReconcilerParts {
  readonly client: KubeClient;
  readonly caches: Caches;
  readonly contests: Contests;
  readonly announcer: Announcer;
  readonly metrics: Metrics;
  fence(): void;
}

export interface Reconciled {
  /** Undefined for a node that is gone. */
  readonly nodeResult: NodeResult | undefined;
  readonly wakeAt?: number | undefined;
  /** When the last plan's inputs were read, on the monotonic clock. */
  readonly plannedAt?: number;
}

/** A run that needs more requests than this is losing to another writer, and goes back to the queue. */
const MAX_STEPS = 12;

// What can be fought over besides a resource. Neither is a valid resource name.
const TAINTS = "the gate's taint";
const RECORDS = "restock's annotations or conditions";

const removesSomething = ({ changes, annotations, taintChanges, results }: Plan): boolean =>
  changes.some(({ action }) => action === "withdraw" || action === "prune") ||
  Object.values(annotations).includes(null) ||
  taintChanges.some(({ action, key }) => action === "lift" && !results.some(({ gate }) => gate?.key === key));

function withContests(result: PolicyResult, { subjects }: Contested): PolicyResult {
  const { advertise = [], devicePlugins = [], gate } = result.policy.spec;
  const concerns = (subject: string) =>
    subject === RECORDS ||
    (subject === TAINTS
      ? !!gate
      : [...advertise, ...devicePlugins].some(
          ({ name }) => name === subject || (name.endsWith("*") && subject.startsWith(name.slice(0, -1))),
        ));
  const problems = subjects.filter(concerns).map(
    (subject): Problem => ({
      resource: subject === TAINTS || subject === RECORDS ? "" : subject,
      reason: "Contested",
      message: `another writer keeps overwriting ${subject}; restock is backing off`,
    }),
  );
  return problems.length > 0 ? { ...result, problems: [...problems, ...result.problems] } : result;
}

function nodeResultOf({ node, policies }: PlanInput, plan: Plan, contested: Contested): NodeResult {
  return {
    results: plan.results.map((result) => withContests(result, contested)),
    risks: plan.atRisk.map(({ cause }) => reasonOf(cause)),
    orphaned: orphanedGateKeys(node, policies).length > 0,
  };
}

/** Brings one node to its plan: read, decide, write, and again until nothing is left to write. */
export class Reconciler {
  constructor(private readonly parts: ReconcilerParts) {}

  async reconcile({ key: name, firstAddedAt, lastAddedAt }: Job): Promise<Reconciled> {
    const { client, caches, contests } = this.parts;
    let conflict: unknown;
    for (let step = 0; step < MAX_STEPS; step++) {
      const node = caches.nodes.items.get(name);
      if (!node) return { nodeResult: undefined };
      const [now, plannedAt] = [Date.now(), performance.now()];
      const contested = contests.on(name, now);
      const input = { ...caches.inputFor(node, now), held: contested.held };
      const plan = await this.#plan(input);
      try {
        if (removesSomething(plan)) await caches.policies.confirm(step === 0 ? lastAddedAt : plannedAt);
        if (input.policies !== caches.policies.all || (await this.#write(node, plan, contested, firstAddedAt)))
          continue;
        return {
          nodeResult: nodeResultOf(input, plan, contested),
          wakeAt: earliest([plan.wakeAt, contested.wakeAt], now),
          plannedAt,
        };
      } catch (error) {
        if (hasStatus(error, 404) && (await this.#isGone(name))) return { nodeResult: undefined };
        if (!hasStatus(error, 409)) throw error;
        conflict = error;
        if (caches.nodes.items.get(name) === node) caches.nodes.remember(await getNode(client, name));
      }
    }
    throw (
      conflict ?? new Error(`the node still differs after ${MAX_STEPS} writes; is an admission webhook undoing them?`)
    );
  }

  /** The result for a node whose writes keep failing, so that its policies do not call it ready. */
  failed(name: string, error: unknown): NodeResult | undefined {
    const { caches, contests } = this.parts;
    const node = caches.nodes.items.get(name);
    if (!node) return undefined;
    const input = caches.inputFor(node, Date.now());
    const nodeResult = nodeResultOf(input, planNode(input), contests.on(name, input.now));
    const problem: Problem = { resource: "", reason: "WriteFailed", message: messageOf(error) };
    const fail = (result: PolicyResult): PolicyResult =>
      result.policy.spec.dryRun
        ? result
        : {
            ...result,
            state: result.state === "down" ? "down" : "waiting",
            inGracePeriod: false,
            problems: [problem, ...result.problems],
          };
    return { ...nodeResult, results: nodeResult.results.map(fail) };
  }

  #isGone(name: string): Promise<boolean> {
    return getNode(this.parts.client, name).then(
      () => false,
      (error) => hasStatus(error, 404),
    );
  }

  async #plan(input: PlanInput): Promise<Plan> {
    this.parts.metrics.plans.inc();
    const plan = planNode(input);
    if (!plan.needsFreshSlices) return plan;
    // The kubelet deletes its slices just before it reports a new boot, and the cache may still hold them. Values do not
    // wait for that read: they are written with the gate as it is, and the next step looks at the slices.
    const slices = plan.changes.length > 0 ? "pending" : await listSlicesOn(this.parts.client, input.node.name);
    return planNode({ ...input, devices: { ...input.devices, slices } });
  }

  /** Makes the next request that the plan calls for, if any. The status goes first, so a gate never opens ahead of it. */
  async #write(node: Node, plan: Plan, { held }: Contested, since: number): Promise<boolean> {
    const { client, caches, contests, announcer, fence } = this.parts;
    // The same write in a new boot or after a new outage is no sign of a fight.
    const wrote = (subject: string, what: unknown) =>
      contests.wrote(node.name, subject, JSON.stringify([what, node.uid, node.boot, node.readySince]), Date.now());

    const status = statusPatch(node, plan);
    if (status && (plan.changes.length > 0 || !held.has(RECORDS))) {
      caches.nodes.remember(await patchNodeStatus(client, node.name, status, fence));
      for (const { resource, to } of plan.changes) wrote(resource, to);
      if (plan.changes.length === 0 && held.size === 0)
        wrote(RECORDS, [plan.annotations, plan.conditions.map(({ message }) => message)]);
      announcer.statusWritten(node, plan, performance.now() - since);
      return true;
    }
    const taints = taintPatch(node, plan);
    if (taints && !held.has(TAINTS)) {
      caches.nodes.remember(await patchNode(client, node.name, taints, fence));
      wrote(
        TAINTS,
        plan.taintChanges.map(({ action, key }) => action + key),
      );
      announcer.taintsWritten(node, plan);
      return true;
    }
    return false;
  }
}
