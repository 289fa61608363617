apiVersion: v2
name: restock
description: Protects pods that use GPUs and other extended resources
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
keywords: [extended-resources, device-plugin, gpu, node]
