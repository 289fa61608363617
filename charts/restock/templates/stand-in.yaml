{{- /* With --reuse-values, an older release's values have no standIn. */ -}}
{{- $standIn := default dict .Values.standIn }}
{{- if $standIn.resources }}
{{- $name := printf "%s-stand-in" (include "restock.fullname" . | trunc 54 | trimSuffix "-") }}
{{- $root := default "/var/lib/kubelet" $standIn.kubeletRootDir }}
{{- /* Its own name, or the controller's Service and disruption budget would select these pods. */ -}}
{{- $selector := dict "app.kubernetes.io/name" (printf "%s-stand-in" (include "restock.name" . | trunc 54 | trimSuffix "-")) "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "restock.labels" . | fromYaml) }}
{{- $clusterWide := dict "name" $name "labels" $labels }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $clusterWide }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $namespaced | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $clusterWide | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- toYaml $clusterWide | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
---
# RBAC cannot narrow a patch to one node or one field, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- toYaml $clusterWide | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: ["*"]
        resources: [nodes, nodes/*]
  matchConditions:
    - name: the-stand-ins-account
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: versions
      expression: "[dyn(object.metadata), dyn(oldObject.metadata)]"
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [request.name]
      reason: Forbidden
      message: the stand-in may write only to the Node that its pod runs on
    # restock goes by the managedFields of the status, so those must stay too.
    - expression: >-
        object.spec == oldObject.spec && object.status == oldObject.status &&
        variables.versions.all(metadata,
          metadata.all(field,
            field in ['annotations', 'managedFields'] || variables.versions[0][?field] == variables.versions[1][?field]) &&
          metadata.?annotations.orValue({}).all(key,
            key == 'restock.dev/stand-in' || object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]) &&
          metadata.?managedFields.orValue([]).all(entry,
            !has(entry.subresource) || variables.versions.all(other, entry in other.?managedFields.orValue([]))))
      reason: Forbidden
      message: the stand-in may change only the annotation restock.dev/stand-in
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- toYaml $clusterWide | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- toYaml $namespaced | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ quote $name }}
      priorityClassName: {{ default (include "restock.fullname" .) .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 5
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") (default dict $standIn.nodeSelector) | toYaml | nindent 8 }}
      # These nodes have no host, and a pod there would stay Pending.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: type, operator: NotIn, values: [virtual-kubelet] }
                  - { key: liqo.io/type, operator: NotIn, values: [virtual-node] }
                  - { key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate] }
      tolerations:
        - operator: Exists
      # Root owns the folder of systemd's units.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stand-in
          image: {{ include "restock.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/nodejs/bin/node, --lite-mode, --max-semi-space-size=1, /app/restock-stand-in.mjs]
          args:
            - stand-in
            - --mounts=/host
            - --pod-uid=$(POD_UID)
            - --node-name=$(NODE_NAME)
            - {{ printf "--kubelet-root-dir=%s" $root | quote }}
            {{- with $standIn.kubeletUnit }}
            - {{ printf "--kubelet-unit=%s" . | quote }}
            {{- end }}
            {{- range $standIn.resources }}
            - {{ printf "--resource=%s" . | quote }}
            {{- end }}
          env:
            - name: POD_UID
              valueFrom: { fieldRef: { fieldPath: metadata.uid } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          startupProbe:
            tcpSocket: { port: 8081 }
            periodSeconds: 2
            failureThreshold: 300
          # The limit leaves room for the copy, and for its one trial run.
          resources:
            requests: { cpu: 1m, memory: 64Mi }
            limits: { memory: 192Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: program, mountPath: /host/program }
            - { name: etc, mountPath: /host/etc }
            - { name: pod-resources, mountPath: /host/pod-resources, readOnly: true }
      volumes:
        - name: program
          emptyDir: {}
        # All of it, since the pod must also start on a host with no /etc/systemd, to say so.
        - name: etc
          hostPath: { path: /etc }
        # Only to see that the kubelet's folder is where the unit will look for the program.
        - name: pod-resources
          hostPath: { path: {{ printf "%s/pod-resources" $root | clean | quote }}, type: DirectoryOrCreate }
{{- end }}
