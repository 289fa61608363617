# SR-IOV virtual functions, named as in the SR-IOV network device plugin's sample configuration. A node without its VFs
# is of no use to these pods, so the gate holds until a person looks.
#
# The plugin's own DaemonSet does not tolerate the gate, which would then never open. Before you apply this, run:
#   kubectl -n kube-system patch daemonset kube-sriov-device-plugin --patch \
#     '{"spec":{"template":{"spec":{"tolerations":[{"key":"restock.dev/not-ready","operator":"Exists","effect":"NoSchedule"}]}}}}'
# That replaces its tolerations, so include any that you added. Whatever creates the VFs must tolerate the gate too, as
# must the network plugin and Node Feature Discovery's worker. `restock plan -f` names the DaemonSets that do not.
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: sr-iov
spec:
  # Node Feature Discovery sets this wherever a card could have VFs. If some such nodes are to have none, or Nodes get
  # recreated, use a label of your own that the kubelet registers with.
  nodeSelector:
    matchLabels:
      feature.node.kubernetes.io/network-sriov.capable: "true"
  devicePlugins:
    # The plugin puts every pool under intel.com/, whoever made the card, and reports no pool that is empty. It looks for
    # VFs only as it starts, so raise the minimum to the number that a node should have.
    - name: intel.com/*
      minimum: 1
      allHealthy: true
    # Only exact names protect a recreated Node. List each resourceName of your sriovdp-config.
    - { name: intel.com/intel_sriov_netdevice, minimum: 0 }
    - { name: intel.com/intel_sriov_dpdk, minimum: 0 }
    - { name: intel.com/mlnx_sriov_rdma, minimum: 0 }
    - { name: intel.com/brcm_sriov_bnxt, minimum: 0 }
  gate:
    timeoutSeconds: 600
    onTimeout: Hold
