import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import { version } from "../model/version.ts";

export type Metrics = ReturnType<typeof createMetrics>;

/** Every metric. Only `restock_node_waiting` names nodes, and few, so the series do not grow with the cluster. */
export function createMetrics() {
  const registry = new Registry();
  collectDefaultMetrics({ register: registry });
  // Gauges named like counters, which promtool rightly rejects.
  for (const kind of ["handles", "requests", "resources"]) registry.removeSingleMetric(`nodejs_active_${kind}_total`);

  const registers = [registry];
  const gauge = <L extends string>(name: string, help: string, ...labelNames: L[]) =>
    new Gauge({ name, help, labelNames, registers });
  const counter = <L extends string>(name: string, help: string, ...labelNames: L[]) =>
    new Counter({ name, help, labelNames, registers });
  const histogram = (name: string, help: string, buckets: number[]) =>
    new Histogram({ name, help, buckets, registers });

  gauge("restock_build_info", "Always 1; the labels give the versions.", "version", "node_version").set(
    { version, node_version: process.version },
    1,
  );

  return {
    registry,
    nodes: gauge("restock_nodes", "Nodes that a policy selects, by state: ready, waiting or down.", "policy", "state"),
    overdueNodes: gauge(
      "restock_overdue_nodes",
      "Nodes that lack something, not counting new or rebooted ones that still have time to start.",
      "policy",
    ),
    nodeWaiting: gauge(
      "restock_node_waiting",
      "1 for each node that restock_overdue_nodes counts, up to 100. Only with --metrics-node-names.",
      "node",
      "policy",
    ),
    gatedNodes: gauge(
      "restock_gated_nodes",
      "Nodes whose gate is closed. An empty policy label counts those that no policy will open.",
      "policy",
    ),
    problems: gauge("restock_problems", "Problems that a policy has, by reason.", "policy", "reason"),
    podsAtRisk: gauge(
      "restock_pods_at_risk",
      "Running pods that a kubelet restart would or might kill, by the kubelet's reason.",
      "reason",
    ),
    podsAtCertainRisk: gauge(
      "restock_pods_at_certain_risk",
      "Running pods that a kubelet restart would kill, by the kubelet's reason. If it would kill one of several, all are counted.",
      "reason",
    ),
    podsWithoutDevice: gauge(
      "restock_pods_without_device",
      "Pods that run, or may run, without a device that the policy lists.",
      "policy",
    ),
    deviceNodes: gauge(
      "restock_device_nodes",
      "Nodes with devices, by whether they are protected at a reimage and at a reboot: true or false.",
      "reimage",
      "reboot",
    ),
    boots: counter(
      "restock_boots_total",
      "Boots of nodes with devices. The outcome is back, or short if the devices were not all back in 15 minutes.",
      "outcome",
    ),
    bootPods: counter(
      "restock_boot_pods_total",
      "What those boots did to the pods with devices. The outcome is kept, refused or without-device.",
      "outcome",
    ),
    bootSeconds: histogram(
      "restock_boot_duration_seconds",
      "Time from seeing a boot until the node's devices were back.",
      [5, 15, 30, 60, 120, 300, 600, 900],
    ),
    changes: counter(
      "restock_changes_total",
      "Changes to nodes' resources. The action is restore, withdraw (removed), strip (set to 0) or prune (removed as unused).",
      "action",
      "resource",
    ),
    losses: counter(
      "restock_resource_losses_total",
      "Times that a running node lost some or all of a resource.",
      "policy",
      "resource",
    ),
    podsRecovered: counter(
      "restock_pods_recovered_total",
      "Pods that recovery has removed. The action is delete or evict.",
      "action",
    ),
    pluginRestarts: counter(
      "restock_plugin_restarts_total",
      "Pods of silent device plugins that restartPlugins has deleted, by their DaemonSet.",
      "daemonset",
    ),
    plans: counter("restock_plans_total", "Times that restock worked out what a node needs."),
    eventsDropped: counter(
      "restock_events_dropped_total",
      "Kubernetes Events not sent: routine ones over the rate limit, and any that failed for good or did not fit in the queue.",
    ),
    repairSeconds: histogram(
      "restock_repair_duration_seconds",
      "Time from seeing a wrong value on a node to having corrected it.",
      [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60],
    ),
    gateSeconds: histogram(
      "restock_gate_duration_seconds",
      "How long a gate was closed.",
      [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600],
    ),
    lastSync: gauge(
      "restock_watch_last_sync_timestamp_seconds",
      "When a watch was last known to be current; 0 before its first list.",
      "kind",
    ),
    queueDepth: gauge("workqueue_depth", "Nodes waiting to be reconciled.", "name"),
    queueAdds: counter("workqueue_adds_total", "Nodes added to the queue.", "name"),
    queueRetries: counter("workqueue_retries_total", "Nodes put back after a failure.", "name"),
    requests: counter(
      "rest_client_requests_total",
      "Requests to the API server, by status code, method and host.",
      "code",
      "method",
      "host",
    ),
    leader: gauge("leader_election_master_status", "1 on the replica that may write, 0 on a standby.", "name"),
  };
}

/** Keeps a counter, from zero, for each of a changing set of labels and for no others. */
export class DeclaredSeries<L extends string> {
  #declared = new Map<string, Record<L, string>>();

  constructor(private readonly counter: Counter<L>) {}

  declare(wanted: readonly Record<L, string>[]): void {
    const declared = new Map(wanted.map((labels) => [JSON.stringify(labels), labels]));
    for (const [key, labels] of this.#declared) if (!declared.has(key)) this.counter.remove(labels);
    for (const [key, labels] of declared) if (!this.#declared.has(key)) this.counter.inc(labels, 0);
    this.#declared = declared;
  }

  /** Counts one under the first of these that is declared. */
  count(...choices: Record<L, string>[]): void {
    const labels = choices.find((each) => this.#declared.has(JSON.stringify(each)));
    if (labels) this.counter.inc(labels);
  }
}
