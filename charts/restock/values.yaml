# One replica works and the other stands by with warm caches.
replicaCount: 2

image:
  # No image is published. Build and push your own, and name it here.
  repository: restock
  # The chart's appVersion unless given.
  tag: ""
  # Takes the place of the tag, as in sha256:...
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

crds:
  # Install the CRD, and upgrade it with the chart.
  enabled: true
  # Leave it at uninstall. Deleting a CRD deletes every policy.
  keep: true

guard:
  # Three MutatingAdmissionPolicies that protect pods inside the kubelet's own write, even while restock is down.
  # auto installs them where the cluster serves that API; true insists on it; false leaves them out.
  enabled: auto
  # Add the gate's taint to a Node as its kubelet creates it, so that no kubelet flag is needed. The taint stays while
  # restock is down, and an autoscaler must know its key.
  gateNewNodes: false

labelGuard:
  # What happens to a write that removes or changes a node label that running pods require: Warn, Deny or None.
  # Kubelets and service accounts are only ever warned. It needs watchPods.
  action: Warn

# The taintKeys of your gates, if they are neither restock.dev/not-ready nor
# startup-taint.cluster-autoscaler.kubernetes.io/restock. restock tolerates them, so that no gate can lock it out.
gateTaintKeys: []

# false takes pods out of the role, and turns off KubeletRestartSafe, pruneAfterSeconds, Shrinking, recovery, the label
# guard and the search for pods without a device.
watchPods: true

recovery:
  # Lets restock delete and evict pods, in every namespace. It does so only for a policy that sets recovery too.
  enabled: false

# Names up to 100 overdue nodes in restock_node_waiting, and so in the alerts and the dashboard.
metricsNodeNames: false
# How many nodes are written at once.
concurrency: 16
logLevel: info
extraArgs: []

serviceAccount:
  create: true
  name: ""
  annotations: {}
rbac:
  create: true

# Enough for 5,000 nodes and 50,000 pods; docs/operations.md says how to size for more. The heap limit follows
# limits.memory. There is no CPU limit, because throttling would delay a strip.
resources:
  requests:
    cpu: 400m
    memory: 224Mi
  limits:
    memory: 320Mi

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

livenessProbe:
  httpGet:
    path: /healthz
    port: health
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet:
    path: /readyz
    port: health
  periodSeconds: 5
  timeoutSeconds: 5

# Unless given, the chart makes a class of its own, which is high and preempts no pod.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
# Added to the tolerations of the gates. One that would tolerate a cordon is refused, since a drain would never end.
tolerations: []
affinity: {}
# Unless given, the replicas are spread over nodes wherever that is possible.
topologySpreadConstraints: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 8080

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
