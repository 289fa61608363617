# NVIDIA GPUs, whether whole, split by MIG or time-sliced. At each boot, restock sets their counts to 0 until the device
# plugin reports them again. It keeps pods off a starting node until all of its GPUs are healthy.
#
# NVIDIA's components must tolerate the gate's taint, or the gate opens only when it times out. Add
#   {key: restock.dev/not-ready, operator: Exists, effect: NoSchedule}
# to the tolerations that these Helm values already hold:
#   gpu-operator           daemonsets.tolerations, operator.tolerations,
#                          node-feature-discovery.worker.tolerations, node-feature-discovery.master.tolerations
#   nvidia-device-plugin   tolerations, nfd.worker.tolerations, nfd.master.tolerations
# The operator and Node Feature Discovery's master need it when they have only gated nodes to run on.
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
    # The resource names depend on the MIG and time-slicing settings, so this pattern adds up all of them. A name that an
    # earlier setting left at 0 is deleted after an hour. If your network cards have names under nvidia.com/ too, list
    # those under waitFor to keep them out of the sum.
    - name: nvidia.com/*
      allHealthy: true
      # Set this to the number of devices on a healthy node. Eight cards make 8 if they are whole, 32 with four
      # time-slicing replicas, and 56 with seven MIG devices each. If your nodes differ, use minimumFromLabel with a label
      # of your own. Do not use nvidia.com/gpu.count: it falls when a card is lost.
      minimum: 8
      pruneAfterSeconds: 3600
    # On a recreated Node the guard knows only exact names, so these protect its pods while restock is down. A name that
    # the pool never has does no harm. With the mixed MIG strategy, add each profile that you use.
    - { name: nvidia.com/gpu, minimum: 0 }
    - { name: nvidia.com/gpu.shared, minimum: 0 }
    - { name: nvidia.com/mig-1g.10gb, minimum: 0 }
  gate:
    timeoutSeconds: 900
    onTimeout: Open
