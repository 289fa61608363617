# How many replicas run; one works, and the others stand by to take over.
replicaCount: 2

image:
  # The image's repository; unless this chart came from a release, you must build and push the image yourself.
  repository: restock
  # The image's tag; empty means a release's own image by its digest, or else the chart's appVersion.
  tag: ""
  # The digest of the image, such as sha256:..., which is used instead of the tag.
  digest: ""
  # When the kubelet pulls the image: Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
# The Secrets with which to pull the image, each as {name: NAME}.
imagePullSecrets: []
# Replaces the chart's name in labels and in the names of objects.
nameOverride: ""
# Replaces the whole name of the chart's objects, which otherwise comes from the release's name.
fullnameOverride: ""

crds:
  # Installs the NodeResourcePolicy CRD, and upgrades it with the chart.
  enabled: true
  # Blocks deletion of the CRD while restock is installed, and keeps it at an uninstall; deleting the CRD deletes every policy.
  keep: true

standIn:
  # The resources whose pods the stand-in keeps through a reboot, such as [nvidia.com/gpu]; with any, a DaemonSet writes a systemd unit to each host.
  resources: []
  # The labels that a Linux node must have to get the stand-in.
  nodeSelector: {}
  # The kubelet's --root-dir, such as /var/lib/k0s/kubelet on k0s.
  kubeletRootDir: /var/lib/kubelet
  # The service that runs the kubelet, if it is not that of kubeadm, k3s, RKE2, k0s or MicroK8s.
  kubeletUnit: ""

guard:
  # Installs the admission policies that protect pods even while restock is down: true, false or auto, which installs them if the cluster has MutatingAdmissionPolicy.
  enabled: auto
  # Adds the gate's taint to each new Node, so that kubelets need no flag for it; new nodes then take no pods while restock is down.
  gateNewNodes: false

labelGuard:
  # What happens when a person removes or changes a node label that running pods require: Warn, Deny or None.
  action: Warn

# More gate taint keys for restock to tolerate, besides restock.dev/not-ready and startup-taint.cluster-autoscaler.kubernetes.io/restock.
gateTaintKeys: []

# Lets restock read pods, which it needs for KubeletRestartSafe, pruneAfterSeconds, shrinking a value safely, recovery, the label guard and finding pods without a device.
watchPods: true

recovery:
  # Lets restock delete and evict pods in every namespace, which it does only for a policy that sets recovery.
  enabled: false

# Names up to 100 nodes that have waited too long, in the metric restock_node_waiting, the alerts and the dashboard.
metricsNodeNames: false
# How many nodes restock writes to at once.
concurrency: 16
# How much restock logs: trace, debug, info, warn or error.
logLevel: info
# More flags for `restock run`.
extraArgs: []

serviceAccount:
  # Creates the service account that restock runs as.
  create: true
  # The name of the service account, which you must give if the chart does not create it.
  name: ""
  # Annotations for the service account.
  annotations: {}
rbac:
  # Creates restock's roles, and binds them to its service account.
  create: true

# The container's requests and limits; the defaults suit 5,000 nodes and 50,000 pods, and set no CPU limit so that restock reacts quickly to a reboot.
resources:
  requests:
    cpu: 400m
    memory: 224Mi
  limits:
    memory: 320Mi

# Annotations for restock's pods.
podAnnotations: {}
# More labels for restock's pods.
podLabels: {}
# The pods' security context; with no user set, they run as the image's (65532) or the one that OpenShift assigns.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# The container's security context.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# The container's liveness probe.
livenessProbe:
  httpGet:
    path: /healthz
    port: health
  timeoutSeconds: 5
  failureThreshold: 6
# The container's readiness probe.
readinessProbe:
  httpGet:
    path: /readyz
    port: health
  periodSeconds: 5
  timeoutSeconds: 5

# An existing PriorityClass to use instead of the chart's own, which has a high priority and preempts no pod.
priorityClassName: ""
# The labels that a node must have to run restock.
nodeSelector:
  kubernetes.io/os: linux
# More tolerations for restock's pods; none may tolerate a cordon, because a drain would then never end.
tolerations: []
# The pods' affinity rules.
affinity: {}
# Replaces the default rule, which spreads the replicas over different nodes where it can.
topologySpreadConstraints: []

flowSchema:
  # Creates a FlowSchema, so that restock's requests do not wait behind other service accounts' on a busy API server.
  enabled: true

podDisruptionBudget:
  # Creates a PodDisruptionBudget for restock's pods.
  enabled: true
  # How many replicas may be evicted at once.
  maxUnavailable: 1

service:
  # The type of the Service that exposes the metrics.
  type: ClusterIP
  # The port of that Service.
  port: 8080

serviceMonitor:
  # Creates a ServiceMonitor, which needs the Prometheus Operator.
  enabled: false
  # How often Prometheus scrapes restock.
  interval: 30s
  # More labels for the ServiceMonitor, such as those by which your Prometheus selects it.
  labels: {}
prometheusRule:
  # Creates a PrometheusRule with restock's alerts, which needs the Prometheus Operator.
  enabled: false
  # More labels for the PrometheusRule, such as those by which your Prometheus selects it.
  labels: {}
  # The URL of docs/troubleshooting.md or of your own runbooks; each alert links to it, with the alert's name in lower case as the anchor.
  runbookUrl: ""

dashboard:
  # Creates a ConfigMap with restock's dashboard, for Grafana's sidecar to load.
  enabled: false
  # The labels by which the sidecar finds that ConfigMap.
  labels:
    grafana_dashboard: "1"
  # Annotations for that ConfigMap, such as the one that names a Grafana folder.
  annotations: {}
