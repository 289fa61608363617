import { isValid, type Policy } from "../../api/policy.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Node } from "../../model/node.ts";
import { podId } from "../../model/pod.ts";
import { timestamp } from "../../model/time.ts";
import { type Action, describeChange, showChange } from "../../plan/change.ts";
import type { PlannedEvent } from "../../plan/draft.ts";
import type { Plan } from "../../plan/plan-node.ts";
import type { Log } from "../../telemetry/log.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { type Job, PRIORITY } from "./queue.ts";
import type { Reconciled } from "./reconciler.ts";

const WORDS: Readonly<Record<Action, { line: string; reason: string }>> = {
  restore: { line: "restored a resource", reason: "ResourceRestored" },
  withdraw: { line: "withdrew a resource", reason: "ResourceWithdrawn" },
  strip: { line: "stripped a resource", reason: "ResourceStripped" },
  prune: { line: "pruned a resource", reason: "ResourcePruned" },
};

type Series = { action: Action; resource: string };

const seriesKey = ({ action, resource }: Series): string => `${action} ${resource}`;

/** Tells of each plan, and of each write that has landed: one log line, one Event, and the metrics. */
export class Announcer {
  #series = new Map<string, Series>();

  constructor(
    private readonly log: Log,
    private readonly metrics: Metrics,
    private readonly events: EventRecorder,
  ) {
    this.declare([]);
  }

  /** Keeps a counter, from zero, for each declared name and none for any other, so that series go with their policy. */
  declare(policies: readonly Policy[]): void {
    const both = (entries: readonly { name: string }[] = [], ...actions: Action[]) =>
      entries.flatMap(({ name }) => actions.map((action) => ({ action, resource: name })));
    const wanted: Series[] = [
      { action: "withdraw", resource: "" },
      ...policies
        .filter(isValid)
        .flatMap(({ spec }) => [
          ...both(spec.advertise, "restore", "withdraw"),
          ...both(spec.devicePlugins, "strip", "prune"),
        ]),
    ];
    const series = new Map(wanted.map((labels) => [seriesKey(labels), labels]));
    for (const [key, labels] of this.#series) if (!series.has(key)) this.metrics.changes.remove(labels);
    for (const [key, labels] of series) if (!this.#series.has(key)) this.metrics.changes.inc(labels, 0);
    this.#series = series;
  }

  /** Says why a node was planned, and what came of it. */
  planned({ key, triggers, priority }: Job, { nodeResult, writes = 0, wakeAt }: Reconciled): void {
    if (!this.log.isLevelEnabled("debug")) return;
    const policies = nodeResult?.results.map(({ policy, state, gate, problems }) => ({
      name: policy.name,
      state,
      gated: gate?.closed,
      problems: problems.map(({ reason, message }) => `${reason}: ${message}`),
    }));
    this.log.debug(
      {
        node: key,
        triggers,
        urgent: priority === PRIORITY.urgent,
        writes,
        policies,
        podsAtRisk: nodeResult?.risks.length,
        nextPlanAt: wakeAt && timestamp(wakeAt),
      },
      nodeResult ? "planned a node" : "the node is gone",
    );
  }

  statusWritten(node: Node, plan: Plan, tookMs: number): void {
    for (const change of plan.changes) {
      const { action, resource, declared } = change;
      this.log.info({ node: node.name, action, resource, ...showChange(change) }, WORDS[action].line);
      this.#event(node, { type: "Normal", reason: WORDS[action].reason, note: describeChange(change) });
      const series =
        this.#series.get(seriesKey({ action, resource: declared })) ??
        this.#series.get(seriesKey({ action, resource: "" }));
      if (series) this.metrics.changes.inc(series);
    }
    if (plan.changes.length > 0) this.metrics.repairSeconds.observe(tookMs / 1000);
    for (const waitMs of plan.gateWaits) this.metrics.gateSeconds.observe(waitMs / 1000);
    for (const event of plan.events) {
      this.log.warn({ node: node.name, pod: event.pod && podId(event.pod), reason: event.reason }, event.note);
      this.#event(node, event);
    }
  }

  taintsWritten(node: Node, plan: Plan): void {
    for (const { action, key, why } of plan.taintChanges) {
      this.log.info({ node: node.name, taint: key, cause: why }, action === "add" ? "closed a gate" : "opened a gate");
      this.#event(node, {
        type: "Normal",
        reason: action === "add" ? "GateClosed" : "GateOpened",
        note: `${key}: ${why}`,
      });
    }
  }

  #event(node: Node, { pod, type, reason, note }: PlannedEvent): void {
    const regarding = pod
      ? { kind: "Pod" as const, namespace: pod.namespace, name: pod.name, uid: pod.uid }
      : { kind: "Node" as const, name: node.name, uid: node.uid };
    this.events.record({ regarding, type, reason, note });
  }
}
