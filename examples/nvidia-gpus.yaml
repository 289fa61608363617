# NVIDIA GPUs. The count is zeroed at each boot until the device plugin reports it again, and pods are kept off a
# starting node until all of its GPUs are there. GPU Feature Discovery writes the label that says how many that is.
#
# The driver, the plugin and the labellers must tolerate the taint restock.dev/not-ready.
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: nvidia-gpus
spec:
  releaseAfterSeconds: 3600
  nodeSelector:
    matchLabels:
      pool: gpu
  devicePlugins:
    - name: nvidia.com/gpu
      minimumFromLabel: nvidia.com/gpu.count
    # MIG profiles come and go as a node is repartitioned. Those left at 0 for an hour are deleted.
    - name: nvidia.com/mig-*
      minimum: 0
      pruneAfterSeconds: 3600
  gate:
    timeoutSeconds: 900
    onTimeout: Open
