# A DRA driver, here Kubernetes' dra-example-driver. Pods are kept off a starting node until the driver has published two
# devices for it. Set the minimum to what a node should have; that driver's chart makes eight.
#
# cluster-autoscaler takes a taint with this prefix for a passing one. The driver must tolerate it.
# In the driver's chart, add to kubeletPlugin.tolerations:
#   {key: startup-taint.cluster-autoscaler.kubernetes.io/restock, operator: Exists, effect: NoSchedule}
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: dra-driver
spec:
  nodeSelector:
    matchLabels:
      pool: dra
  draDrivers:
    - name: gpu.example.com
      minimum: 2
  gate:
    taintKey: startup-taint.cluster-autoscaler.kubernetes.io/restock
