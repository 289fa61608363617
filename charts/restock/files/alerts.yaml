# The chart replaces RELEASE by the labels that its ServiceMonitor gives to this release's series.
groups:
  - name: restock
    rules:
      - alert: RestockNoLeader
        expr: absent(leader_election_master_status{name="restock", RELEASE} == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No restock replica is leading, so no node is being repaired.
          runbook: docs/operations.md#restocknoleader
      - alert: RestockWatchStale
        expr: time() - min by (kind) (restock_watch_last_sync_timestamp_seconds{RELEASE}) > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A restock replica has lost sight of {{ $labels.kind }} objects.
          runbook: docs/operations.md#restockwatchstale
      - alert: RestockNodeWaitingTooLong
        expr: max by (policy, node) (restock_node_waiting{RELEASE}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The node {{ $labels.node }} lacks what the policy {{ $labels.policy }} declares.
          runbook: docs/operations.md#restocknodewaitingtoolong
      # For the nodes that no series names.
      - alert: RestockNodeWaitingTooLong
        expr: >-
          max by (policy) (restock_overdue_nodes{RELEASE}) > 0
          unless max by (policy) (restock_overdue_nodes{RELEASE})
          <= count by (policy) (max by (policy, node) (restock_node_waiting{RELEASE}))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that lack what the policy {{ $labels.policy }} declares: {{ $value }}."
          runbook: docs/operations.md#restocknodewaitingtoolong
      - alert: RestockNodeWaitingTooLong
        expr: max(restock_gated_nodes{policy="", RELEASE}) > 0
        for: 15m
        labels:
          severity: warning
          policy: none
        annotations:
          summary: "Nodes with a gate's taint that no policy will lift: {{ $value }}."
          runbook: docs/operations.md#restocknodewaitingtoolong
      - alert: RestockGateTimedOut
        expr: max by (policy) (restock_problems{reason="GateTimedOut", RELEASE}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Nodes on which the gate of the policy {{ $labels.policy }} timed out: {{ $value }}.
            {{- with printf `max by (node) (restock_node_waiting{policy=%q, RELEASE})` $labels.policy | query }}
            Overdue:{{ range sortByLabel "node" . }} {{ .Labels.node }}{{ end }}{{ end }}
          runbook: docs/operations.md#restockgatetimedout
      - alert: RestockResourceFlapping
        expr: max by (policy) (restock_problems{reason="Flapping", RELEASE}) > 0
        labels:
          severity: warning
        annotations:
          summary: "Resources of the policy {{ $labels.policy }} that a node keeps losing: {{ $value }}."
          runbook: docs/operations.md#restockresourceflapping
      - alert: RestockValueContested
        expr: max by (policy) (restock_problems{reason="Contested", RELEASE}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Another writer keeps undoing what the policy {{ $labels.policy }} declares.
          runbook: docs/operations.md#restockvaluecontested
      - alert: RestockPodsAtRisk
        expr: max by (reason) (restock_pods_at_risk{RELEASE}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Running pods that a kubelet restart would or might kill with {{ $labels.reason }}: {{ $value }}."
          runbook: docs/operations.md#restockpodsatrisk
      - alert: RestockPodsWithoutDevice
        expr: max by (policy) (restock_pods_without_device{RELEASE}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Pods that run, or may run, without a device of the policy {{ $labels.policy }}: {{ $value }}."
          runbook: docs/operations.md#restockpodswithoutdevice
      - alert: RestockPodsHeld
        expr: max by (policy) (restock_problems{reason="PodHeld", RELEASE}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Pods that have waited since a reboot for a device plugin of the policy {{ $labels.policy }}: {{ $value }}."
          runbook: docs/operations.md#restockpodsheld
      - alert: RestockReleasePending
        expr: max by (policy) (restock_problems{reason="ReleasePending", RELEASE}) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that are about to lose what the policy {{ $labels.policy }} gave them: {{ $value }}."
          runbook: docs/operations.md#restockreleasepending
      - alert: RestockWrongWriter
        expr: max by (policy) (restock_problems{reason="WrongWriter", RELEASE}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The policy {{ $labels.policy }} is wrong about who writes a resource.
          runbook: docs/operations.md#restockwrongwriter
