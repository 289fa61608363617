# A DRA driver. Pods are kept off a starting node until the driver has published two devices for it.
#
# cluster-autoscaler takes a taint with this prefix for a passing one. List the key in the chart's gateTaintKeys, and
# let the driver tolerate it.
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: dra-driver
spec:
  releaseAfterSeconds: 3600
  nodeSelector:
    matchLabels:
      pool: dra
  draDrivers:
    - name: gpu.example.com
      minimum: 2
  gate:
    taintKey: startup-taint.cluster-autoscaler.kubernetes.io/restock
