# Protects the resources of every device plugin, on every node, and holds each node to what it had before its boot.
# It leaves alone what a kubelet does not report for a plugin, such as a value that you patched in.
apiVersion: restock.dev/v1alpha1
kind: NodeResourcePolicy
metadata:
  name: all-plugins
spec:
  nodeSelector:
    matchLabels: { kubernetes.io/os: linux }
  devicePlugins:
    - name: "*"
