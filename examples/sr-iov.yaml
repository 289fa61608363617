# SR-IOV virtual functions. A node without its VFs is of no use to these pods, so the gate holds until a person looks.
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: sr-iov
spec:
  releaseAfterSeconds: 3600
  nodeSelector:
    matchLabels:
      feature.node.kubernetes.io/network-sriov.capable: "true"
  devicePlugins:
    - name: intel.com/sriov_netdevice
      minimum: 8
  gate:
    timeoutSeconds: 600
    onTimeout: Hold
