# NVIDIA GPUs: whole, split by MIG under either strategy, or time-sliced, renamed or not. Their counts are zeroed at each
# boot until the device plugin reports them again, and pods are kept off a starting node until all of them are healthy.
#
# The driver, the plugin and the labellers must tolerate the gate, or it opens only by its timeout. Add
#   {key: restock.dev/not-ready, operator: Exists, effect: NoSchedule}
# to these Helm values, beside what they already hold:
#   gpu-operator           daemonsets.tolerations and node-feature-discovery.worker.tolerations
#   nvidia-device-plugin   tolerations and nfd.worker.tolerations
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: nvidia-gpus
spec:
  # Use a label that the kubelet registers with. A recreated Node gets NVIDIA's own labels too late to be protected.
  nodeSelector:
    matchLabels:
      pool: gpu
  devicePlugins:
    # The layout decides the names, so their sum is judged: at least one device for each card that GPU Feature Discovery
    # counts, or one in all where it does not run. A name that an earlier layout left at 0 is deleted after an hour.
    # If network cards are handed out under nvidia.com/ too, list those under waitFor, which keeps them out of the sum.
    - name: nvidia.com/*
      allHealthy: true
      minimumExpression: >-
        'nvidia.com/gpu.count' in node.labels && node.labels['nvidia.com/gpu.count'] != '0'
        ? int(node.labels['nvidia.com/gpu.count']) : 1
      pruneAfterSeconds: 3600
    # A recreated Node has no names for a pattern to match, so only exact ones protect its pods. One that the pool never
    # has does no harm. Under the mixed strategy, add each MIG profile that you use.
    - { name: nvidia.com/gpu, minimum: 0 }
    - { name: nvidia.com/gpu.shared, minimum: 0 }
    - { name: nvidia.com/mig-1g.10gb, minimum: 0 }
  gate:
    timeoutSeconds: 900
    onTimeout: Open
