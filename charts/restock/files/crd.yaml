# Generated from src/api by `npm run crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcepolicies.restock.dev
spec:
  group: restock.dev
  scope: Cluster
  names:
    kind: NodeResourcePolicy
    listKind: NodeResourcePolicyList
    plural: noderesourcepolicies
    singular: noderesourcepolicy
    shortNames:
      - nrp
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Matched
          type: integer
          jsonPath: .status.matchedNodes
          priority: 0
        - name: Ready
          type: integer
          jsonPath: .status.readyNodes
          priority: 0
        - name: Waiting
          type: integer
          jsonPath: .status.waitingNodes
          priority: 0
        - name: Down
          type: integer
          jsonPath: .status.downNodes
          priority: 0
        - name: Status
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
          priority: 0
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
          priority: 0
        - name: Would-Change
          type: integer
          jsonPath: .status.wouldChangeNodes
          priority: 1
        - name: Message
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].message
          priority: 1
      schema:
        openAPIV3Schema:
          description: Says which GPUs and other extended resources some nodes must have, so that restock can protect the pods that use them.
          type: object
          required:
            - spec
          properties:
            spec:
              type: object
              properties:
                nodeSelector:
                  type: object
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties:
                        type: string
                        maxLength: 63
                        description: A label's value.
                        x-kubernetes-validations:
                          - rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                            message: "must be a label value: letters, digits, '-', '_' or '.', beginning and ending with a letter or digit"
                      description: Labels that a node must have, with these values.
                      x-kubernetes-validations:
                        - rule: size(self) <= 32
                          message: may hold at most 32 labels
                        - rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                          message: each key must be a label key, such as pool or example.com/pool
                      maxProperties: 32
                    matchExpressions:
                      maxItems: 16
                      type: array
                      items:
                        type: object
                        properties:
                          key:
                            type: string
                            maxLength: 317
                            description: The label's key.
                            x-kubernetes-validations:
                              - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                                message: "must be a label key: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                          operator:
                            type: string
                            enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                            description: How the label is compared with values.
                          values:
                            maxItems: 256
                            type: array
                            items:
                              type: string
                              maxLength: 63
                              description: A label's value.
                              x-kubernetes-validations:
                                - rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$')
                                  message: "must be a label value: letters, digits, '-', '_' or '.', beginning and ending with a letter or digit"
                            description: The values for In and NotIn.
                        required:
                          - key
                          - operator
                        description: One requirement on a node's labels.
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values; Exists and DoesNotExist take none
                      description: Requirements that a node's labels must all meet.
                  description: The nodes this policy applies to. It may not be empty.
                  x-kubernetes-validations:
                    - rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                      message: must not be empty; to select every node, match on the label kubernetes.io/os
                priority:
                  default: 0
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: If two policies advertise the same resource on a node, the one with the higher priority wins.
                dryRun:
                  default: false
                  type: boolean
                  description: Changes no node, and only reports in status what would change. What the policy wrote before stays as it is.
                releaseAfterSeconds:
                  default: 3600
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  description: How long a node keeps its resources after it leaves this policy, or the policy drops them, so that a mistake can be undone.
                rolloutSeconds:
                  type: integer
                  minimum: 0
                  maximum: 2147483647
                  description: Spreads a change of an advertised value over this many seconds, node by node. Undoing the change is immediate, until a day after it has ended. Without it, all nodes change at once.
                advertise:
                  maxItems: 30
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 317
                        description: The extended resource, such as example.com/dongle.
                        x-kubernetes-validations:
                          - rule: "!self.contains('kubernetes.io/') && !self.startsWith('requests.') && self.indexOf('/') <= 244 && self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')"
                            message: "must be an extended resource's name, such as example.com/dongle: a domain outside kubernetes.io that does not begin with 'requests.', a /, and up to 63 letters, digits, '-', '_' or '.'"
                      quantity:
                        description: "The same value on every node: a whole number, at least 1."
                        x-kubernetes-validations:
                          - rule: "type(self) in [int] ? self >= 1 && self <= 9007199254740992 : [quantity(self)].all(q, q.compareTo(quantity('1')) >= 0 && q.compareTo(quantity('8Pi')) <= 0 && (q.isInteger() || q.sub(int(q.asApproximateFloat() + 0.5)).compareTo(quantity('0')) == 0))"
                            message: must be a whole number of at least 1 and at most 8Pi, such as 4, 10k or 1.5Gi
                        x-kubernetes-int-or-string: true
                        maxLength: 64
                        pattern: ^([+-]?)([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      fromLabel:
                        type: string
                        maxLength: 317
                        description: A node label that holds the value. A value of 0 removes the resource. While the label is missing, the node keeps its last value.
                        x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                            message: "must be a label key: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                      expression:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        description: A CEL expression that gives the value; 0 removes the resource. It can read node.name, node.labels, node.annotations, and the native resources in node.capacity and node.allocatable, in whole cores or bytes. Comprehensions are not allowed.
                    required:
                      - name
                    description: A resource and the one source of its value.
                    x-kubernetes-validations:
                      - rule: "(has(self.quantity) ? 1 : 0) + (has(self.fromLabel) ? 1 : 0) + (has(self.expression) ? 1 : 0) == 1"
                        message: needs exactly one of quantity, fromLabel and expression
                  description: Resources that restock writes to capacity and allocatable, and keeps there.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                devicePlugins:
                  maxItems: 30
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 317
                        description: The plugin's resource, such as nvidia.com/gpu; a pattern that ends in *, such as akri.sh/*; or * for those of every plugin.
                        x-kubernetes-validations:
                          - rule: self.contains('*') || (!self.contains('kubernetes.io/') && !self.startsWith('requests.') && self.indexOf('/') <= 244 && self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                            message: "must be an extended resource's name, such as example.com/dongle: a domain outside kubernetes.io that does not begin with 'requests.', a /, and up to 63 letters, digits, '-', '_' or '.'"
                          - rule: "!self.contains('*') || (!self.contains('kubernetes.io/') && !self.startsWith('requests.') && self.indexOf('/') <= 244 && self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?)?[*]$'))"
                            message: a pattern is * alone, or needs a whole domain outside kubernetes.io and one * at its end, such as akri.sh/* or nvidia.com/mig-*
                      minimum:
                        description: How many must be allocatable; for a pattern, in total. The default is what the node had before its boot, name by name.
                        x-kubernetes-validations:
                          - rule: "type(self) in [int] ? self >= 0 && self <= 9007199254740992 : [quantity(self)].all(q, q.compareTo(quantity('0')) >= 0 && q.compareTo(quantity('8Pi')) <= 0 && (q.isInteger() || q.sub(int(q.asApproximateFloat() + 0.5)).compareTo(quantity('0')) == 0))"
                            message: must be a whole number of at least 0 and at most 8Pi, such as 4, 10k or 1.5Gi
                        x-kubernetes-int-or-string: true
                        maxLength: 64
                        pattern: ^([+-]?)([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                      minimumFromLabel:
                        type: string
                        maxLength: 317
                        description: A node label that holds the minimum. A node without the label counts as waiting.
                        x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                            message: "must be a label key: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                      minimumExpression:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        description: A CEL expression, as under advertise, that gives the minimum. A node that lacks one of its inputs counts as waiting.
                      allHealthy:
                        type: boolean
                        description: "If true, every device must also be healthy: allocatable must equal capacity."
                      draDriver:
                        type: string
                        maxLength: 63
                        description: The DRA driver that serves this resource on nodes where the plugin does not. Its devices must then meet the minimum.
                        x-kubernetes-validations:
                          - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                            message: must be a driver's name, such as gpu.example.com
                      daemonSet:
                        type: string
                        maxLength: 317
                        description: The plugin's DaemonSet, as NAMESPACE/NAME. With it, restock can say what the plugin's pod is doing when the resource is missing.
                        x-kubernetes-validations:
                          - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                            message: must be a DaemonSet's namespace and name, such as kube-system/my-device-plugin
                      pruneAfterSeconds:
                        type: integer
                        minimum: 600
                        maximum: 2147483647
                        description: Removes the resource once it has been 0/0 this long on a Ready node where no pod requests it. At least 600. The default is never.
                    required:
                      - name
                    description: A resource that a device plugin reports.
                    x-kubernetes-validations:
                      - rule: "(has(self.minimum) ? 1 : 0) + (has(self.minimumFromLabel) ? 1 : 0) + (has(self.minimumExpression) ? 1 : 0) <= 1"
                        message: takes at most one of minimum, minimumFromLabel and minimumExpression
                      - rule: "!(has(self.draDriver) && self.name.endsWith('*'))"
                        message: draDriver cannot be used with a pattern; give one resource's full name
                  description: Resources that a device plugin writes. restock sets them to 0 when the node boots or stops responding, until the plugin reports again.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                waitFor:
                  maxItems: 30
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 317
                        description: Any resource, native or extended, such as ephemeral-storage.
                        x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                            message: "must be a resource's name: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                      minimum:
                        description: How much must be allocatable. The default is 1.
                        x-kubernetes-validations:
                          - rule: "type(self) in [int] ? self >= 0 : quantity(self).compareTo(quantity('0')) >= 0"
                            message: must be an integer or a quantity that is not negative, such as 2, 500m or 1Gi
                        x-kubernetes-int-or-string: true
                        maxLength: 64
                        pattern: ^([+-]?)([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$
                    required:
                      - name
                    description: A resource that someone else writes.
                  description: Resources that someone else writes. restock only waits for them.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                draDrivers:
                  maxItems: 30
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        maxLength: 63
                        description: The driver's name, as in its ResourceSlices.
                        x-kubernetes-validations:
                          - rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                            message: must be a driver's name, such as gpu.example.com
                      minimum:
                        default: 1
                        type: integer
                        minimum: 0
                        maximum: 2147483647
                        description: How many devices the node's ResourceSlices must list.
                    required:
                      - name
                    description: A DRA driver.
                  description: DRA drivers whose devices must be in the node's ResourceSlices.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - name
                nodeConditions:
                  maxItems: 30
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        maxLength: 317
                        description: The condition's type, as in the node's status.conditions.
                        x-kubernetes-validations:
                          - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                            message: "must be a condition's type: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                          - rule: self != 'ExtendedResourcesReady' && self != 'KubeletRestartSafe'
                            message: "may not be ExtendedResourcesReady or KubeletRestartSafe: restock writes those, and would wait for itself"
                      status:
                        default: "True"
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: The status that the condition must have, in quotes.
                    required:
                      - type
                    description: A node condition that someone else writes. A node without it counts as waiting.
                  description: Node conditions that someone else writes. restock only waits for them.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                gate:
                  type: object
                  properties:
                    taintKey:
                      default: restock.dev/not-ready
                      type: string
                      maxLength: 317
                      description: The key of the NoSchedule startup taint.
                      x-kubernetes-validations:
                        - rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && self.indexOf('/') <= 253
                          message: "must be a taint key: an optional domain and /, then up to 63 letters, digits, '-', '_' or '.'"
                        - rule: self.startsWith('restock.dev/') || self.startsWith('startup-taint.cluster-autoscaler.kubernetes.io/')
                          message: must begin with restock.dev/ or startup-taint.cluster-autoscaler.kubernetes.io/, so that a policy cannot remove your other taints
                    timeoutSeconds:
                      default: 900
                      type: integer
                      minimum: 1
                      maximum: 2147483647
                      description: How long a starting node may wait for its resources. Time spent down does not count.
                    onTimeout:
                      default: Open
                      type: string
                      enum:
                        - Open
                        - Hold
                      description: "What happens at the timeout: Open removes the taint anyway; Hold keeps it and marks the policy Stalled."
                    whileRunning:
                      type: object
                      properties:
                        afterSeconds:
                          default: 120
                          type: integer
                          minimum: 1
                          maximum: 2147483647
                          description: How long a running node may lack something before its gate closes. Keep it longer than a plugin takes to restart.
                        maxNodes:
                          default: 10%
                          description: "How many running nodes may be tainted at once: a number, or a percentage of the matched nodes, rounded up."
                          x-kubernetes-validations:
                            - rule: "type(self) in [int] ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')"
                              message: must be a number of nodes, such as 3, or a percentage up to 100%, such as 10%
                          x-kubernetes-int-or-string: true
                          maxLength: 4
                      description: Also closes the gate on a running node that lacks something, until that is back. onTimeout does not apply.
                  description: A taint that keeps new pods off a starting node until it has everything in this policy. The default is no gate.
                recovery:
                  type: object
                  properties:
                    deleteRefusedPods:
                      default: false
                      type: boolean
                      description: Deletes the pods that the kubelet failed for lack of one of this policy's resources, once the node has it again.
                    evictPodsWithoutDevice:
                      default: false
                      type: boolean
                      description: Evicts the pods that are certain to be running without their device, once the plugin is back.
                    restartPlugins:
                      type: boolean
                      description: Deletes a plugin's pod if it has run for five minutes with its resource absent or 0/0. It needs daemonSet. It tries only once until the resource returns or the node boots, and on at most a tenth of the policy's nodes, and of the DaemonSet's, in any hour.
                  description: Removes broken pods so that their ReplicaSet, ReplicationController, StatefulSet or DaemonSet replaces them. Other pods are left alone. It needs the chart's recovery.enabled too.
              required:
                - nodeSelector
              description: What the selected nodes must have.
              x-kubernetes-validations:
                - rule: "!has(self.advertise) || !has(self.devicePlugins) || self.advertise.all(a, self.devicePlugins.all(b, a.name != b.name))"
                  message: a resource is listed twice, under advertise and devicePlugins; keep it in only one list
                - rule: "!has(self.advertise) || !has(self.waitFor) || self.advertise.all(a, self.waitFor.all(b, a.name != b.name))"
                  message: a resource is listed twice, under advertise and waitFor; keep it in only one list
                - rule: "!has(self.devicePlugins) || !has(self.waitFor) || self.devicePlugins.all(a, self.waitFor.all(b, a.name != b.name))"
                  message: a resource is listed twice, under devicePlugins and waitFor; keep it in only one list
                - rule: "!has(self.recovery) || !has(self.recovery.restartPlugins) || !self.recovery.restartPlugins || (has(self.devicePlugins) && self.devicePlugins.exists(p, has(p.daemonSet)))"
                  message: recovery.restartPlugins needs an entry under devicePlugins that names its daemonSet
            status:
              type: object
              properties:
                observedGeneration:
                  default: -1
                  type: integer
                  description: The generation that this status describes; -1 until restock has seen the policy.
                  format: int64
                matchedNodes:
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: Nodes that the selector matches. Until restock has looked at one, it is not counted as ready, waiting or down.
                readyNodes:
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: Matched nodes that have everything in the policy.
                waitingNodes:
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: Matched nodes that are up and lack something.
                downNodes:
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: Matched nodes whose Ready is Unknown, or that are out-of-service.
                wouldChangeNodes:
                  type: integer
                  minimum: -2147483648
                  maximum: 2147483647
                  description: With dryRun, the nodes whose resources or taints would change, or whose plugin would be restarted.
                confirmedPlugins:
                  maxItems: 100
                  type: array
                  items:
                    type: string
                    maxLength: 317
                  description: Up to 100 resources under devicePlugins that some matched node has reported. Only these are added at 0 to a node that lacks them. A pattern confirms none that a matched node has from another writer.
                servedByDra:
                  maxItems: 100
                  type: array
                  items:
                    type: string
                    maxLength: 317
                  description: The confirmedPlugins that a DeviceClass also serves. They are added at 0 only where the kubelet is 1.36 or later.
                edits:
                  maxItems: 120
                  type: array
                  items:
                    type: object
                    properties:
                      name:
                        type: string
                        description: The advertised resource.
                      source:
                        type: string
                        description: Its quantity, label or expression.
                      editedAt:
                        type: string
                        description: When its rollout began, if it had one.
                        format: date-time
                    required:
                      - name
                      - source
                  description: The latest edits of each entry under advertise, oldest first, each with name, source and editedAt. Rollouts are timed from them.
                problems:
                  maxItems: 20
                  type: array
                  items:
                    type: object
                    properties:
                      node:
                        type: string
                        description: The node; empty for a problem of the policy itself.
                      resource:
                        type: string
                        description: The resource, driver or taint concerned, if any.
                      reason:
                        type: string
                        description: The kind of problem, in CamelCase.
                      message:
                        type: string
                        description: What is wrong.
                    required:
                      - node
                      - resource
                      - reason
                      - message
                  description: Up to 20 problems, the most serious first, each with node, resource, reason and message.
                conditions:
                  maxItems: 8
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Ready or Stalled.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether the condition holds.
                      reason:
                        type: string
                        description: Why, in CamelCase.
                      message:
                        type: string
                        description: Why, for people.
                      observedGeneration:
                        type: integer
                        description: The generation of the policy that this condition describes.
                        format: int64
                      lastTransitionTime:
                        type: string
                        description: When status last changed.
                        format: date-time
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - observedGeneration
                      - lastTransitionTime
                  description: Ready, and Stalled while a person must act.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
              description: What restock found on the selected nodes.
              default:
                observedGeneration: -1
