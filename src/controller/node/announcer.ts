import { daemonSetsNamedBy, isValid, type Policy } from "../../api/policy.ts";
import { errorFields } from "../../kube/errors.ts";
import { aboutNode, aboutPod, type EventRecorder } from "../../kube/events.ts";
import { REMOVALS } from "../../kube/pods.ts";
import type { Node } from "../../model/node.ts";
import { podId } from "../../model/pod.ts";
import { timestamp } from "../../model/time.ts";
import {
  type Action,
  describeChange,
  describeProblem,
  describeRecovery,
  type Plan,
  type PlannedEvent,
  type Recovery,
  recoveryEvents,
  showChange,
} from "../../plan/index.ts";
import type { Log } from "../../telemetry/log.ts";
import type { Metrics } from "../../telemetry/metrics.ts";
import { DeclaredSeries } from "../../telemetry/metrics.ts";
import type { Reconciled } from "./node-result.ts";
import { type Job, PRIORITY } from "./queue.ts";

const WORDS: Readonly<Record<Action, { line: string; reason: string }>> = {
  restore: { line: "restored a resource", reason: "ResourceRestored" },
  withdraw: { line: "removed a resource", reason: "ResourceWithdrawn" },
  strip: { line: "set a resource to 0", reason: "ResourceStripped" },
  prune: { line: "removed an unused resource", reason: "ResourcePruned" },
};

/** Tells of each plan, and of each write that has landed: one log line, one Event, and the metrics. */
export class Announcer {
  readonly #changes: DeclaredSeries<"action" | "resource">;
  readonly #losses: DeclaredSeries<"policy" | "resource">;
  readonly #restarts: DeclaredSeries<"daemonset">;

  constructor(
    private readonly log: Log,
    private readonly metrics: Metrics,
    private readonly events: EventRecorder,
  ) {
    this.#changes = new DeclaredSeries(metrics.changes);
    this.#losses = new DeclaredSeries(metrics.losses);
    this.#restarts = new DeclaredSeries(metrics.pluginRestarts);
    this.declare([]);
    for (const outcome of ["back", "short"]) metrics.boots.inc({ outcome }, 0);
    for (const outcome of ["kept", "refused", "without-device"]) metrics.bootPods.inc({ outcome }, 0);
    for (const action of Object.keys(REMOVALS)) metrics.podsRecovered.inc({ action }, 0);
  }

  /** Keeps a counter, from zero, for each declared name and none for any other, so that series go with their policy. */
  declare(policies: readonly Policy[]): void {
    const both = (entries: readonly { name: string }[] = [], ...actions: Action[]) =>
      entries.flatMap(({ name }) => actions.map((action) => ({ action, resource: name })));
    const wanted = [
      { action: "withdraw", resource: "" },
      ...policies
        .filter(isValid)
        .flatMap(({ spec }) => [
          ...both(spec.advertise, "restore", "withdraw"),
          ...both(spec.devicePlugins, "strip", "prune"),
        ]),
    ];
    this.#changes.declare(wanted);
    this.#restarts.declare(
      policies
        .filter((policy) => isValid(policy) && policy.spec.recovery?.restartPlugins)
        .flatMap(daemonSetsNamedBy)
        .map((daemonset) => ({ daemonset })),
    );
    this.#losses.declare(
      policies
        .filter(isValid)
        .flatMap(({ name: policy, spec: { devicePlugins = [], waitFor = [], draDrivers = [] } }) =>
          [...devicePlugins, ...waitFor, ...draDrivers].map(({ name }) => ({ policy, resource: name })),
        ),
    );
  }

  /** Says why a node was planned, and what came of it. */
  planned({ key, triggers, priority }: Job, { nodeResult, writes = 0, wakeAt }: Reconciled): void {
    if (!this.log.isLevelEnabled("debug")) return;
    const policies = nodeResult?.results.map(({ policy, state, gate, problems }) => ({
      name: policy.name,
      state,
      gated: gate?.closed,
      problems: problems.map(describeProblem).map(({ reason, message }) => `${reason}: ${message}`),
    }));
    this.log.debug(
      {
        node: key,
        triggers,
        urgent: priority === PRIORITY.urgent,
        writes,
        policies,
        podsAtRisk: nodeResult?.atRisk.length,
        nextPlanAt: wakeAt && timestamp(wakeAt),
      },
      nodeResult ? "reconciled a node" : "the node is gone",
    );
  }

  statusWritten(node: Node, plan: Plan, tookMs: number): void {
    for (const change of plan.changes) {
      const { action, resource, declared } = change;
      this.log.info({ node: node.name, action, resource, ...showChange(change) }, WORDS[action].line);
      this.#event(node, { type: "Normal", reason: WORDS[action].reason, note: describeChange(change) });
      this.#changes.count({ action, resource: declared }, { action, resource: "" });
    }
    if (plan.changes.length > 0) this.metrics.repairSeconds.observe(tookMs / 1000);
    for (const waitMs of plan.gateWaits) this.metrics.gateSeconds.observe(waitMs / 1000);
    for (const { policy, resource } of plan.losses) this.#losses.count({ policy, resource });
    if (plan.bootCost) {
      const { devicesTookMs, pods = {} } = plan.bootCost;
      this.metrics.boots.inc({ outcome: devicesTookMs === undefined ? "short" : "back" });
      if (devicesTookMs !== undefined) this.metrics.bootSeconds.observe(devicesTookMs / 1000);
      for (const [outcome, count] of Object.entries<number>(pods)) this.metrics.bootPods.inc({ outcome }, count);
    }
    for (const event of plan.events) {
      this.log[event.type === "Warning" ? "warn" : "info"](
        { node: node.name, pod: event.pod && podId(event.pod), reason: event.reason },
        event.note,
      );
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

  recovered(node: Node, recovery: Recovery): void {
    const { pod, action, resource, daemonSet } = recovery;
    const fields = { node: node.name, pod: podId(pod), action, resource, cause: describeRecovery(recovery) };
    this.log.warn(fields, "removed a pod");
    if (daemonSet) this.#restarts.count({ daemonset: daemonSet });
    else this.metrics.podsRecovered.inc({ action });
    for (const event of recoveryEvents(recovery)) this.#event(node, event);
  }

  notRecovered(node: Node, { pod, action }: Recovery, error: unknown): void {
    this.log.warn({ node: node.name, pod: podId(pod), action, ...errorFields(error) }, "cannot remove a pod");
  }

  #event(node: Node, { pod, type, reason, note }: PlannedEvent): void {
    this.events.record({ regarding: pod ? aboutPod(pod) : aboutNode(node), type, reason, note });
  }
}
