{{- /* Both policies act only inside a kubelet's own status write, and fail open. */ -}}
{{- define "restock.guard.head" -}}
apiVersion: {{ .apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels:
    {{- .labels | nindent 4 }}
spec:
  policyName: {{ .name }}
---
apiVersion: {{ .apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels:
    {{- .labels | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: the-nodes-own-kubelet
      expression: request.userInfo.username == 'system:node:' + request.name
    - name: has-names
      expression: has(oldObject.metadata.annotations) && '{{ .annotation }}' in oldObject.metadata.annotations
    - name: not-paused
      expression: oldObject.metadata.?annotations[?'restock.dev/paused'].orValue('') != 'true'
{{- end -}}

{{- /* A node can write its own annotations, so only extended names are taken from them, and only so many. */ -}}
{{- define "restock.guard.names" -}}
- name: names
  expression: >-
    oldObject.metadata.annotations['{{ . }}'].split(',', 513).filter(name,
      {{ include "restock.guard.isExtendedName" . | indent 6 | trim }})
{{- end -}}

{{- with $apiVersion := include "restock.guardApiVersion" . }}
{{- $common := dict "apiVersion" $apiVersion "labels" (include "restock.labels" $) }}
{{- $fullname := include "restock.fullname" $ }}
{{ include "restock.guard.head" (merge (dict "name" (printf "%s-keep-advertised" $fullname) "annotation" "restock.dev/advertised") $common) }}
  variables:
    {{- include "restock.guard.names" "restock.dev/advertised" | nindent 4 }}
  # A stored 0 kills the pods that hold the resource. The old value is kept; with none, the name stays absent.
  mutations:
    {{- range $side := list "capacity" "allocatable" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !has(object.status.{{ $side }}) ? [] :
          object.status.{{ $side }}.filter(name, name in variables.names && object.status.{{ $side }}[name] == '0').map(name,
            has(oldObject.status.{{ $side }}) && name in oldObject.status.{{ $side }}
              ? JSONPatch{op: 'replace', path: '/status/{{ $side }}/' + jsonpatch.escapeKey(name), value: oldObject.status.{{ $side }}[name]}
              : JSONPatch{op: 'remove', path: '/status/{{ $side }}/' + jsonpatch.escapeKey(name)})
    {{- end }}
---
{{ include "restock.guard.head" (merge (dict "name" (printf "%s-strip-on-boot" $fullname) "annotation" "restock.dev/plugins") $common) }}
    - name: new-boot
      expression: >-
        oldObject.status.nodeInfo.bootID != '' && object.status.nodeInfo.bootID != '' &&
        oldObject.status.nodeInfo.bootID != object.status.nodeInfo.bootID
    - name: not-a-virtual-kubelet
      expression: >-
        !({{ include "restock.guard.isVirtualKubelet" "oldObject" | indent 10 | trim }})
  variables:
    {{- include "restock.guard.names" "restock.dev/plugins" | nindent 4 }}
    - name: advertised
      expression: oldObject.metadata.annotations[?'restock.dev/advertised'].orValue('').split(',', 513)
  # The kubelet admits its pods moments after this write. At 0 it refuses those whose device has not come back.
  mutations:
    {{- range $side := list "capacity" "allocatable" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !has(object.status.{{ $side }}) ? [] :
          variables.names.filter(name,
            !(name in variables.advertised) && !({{ include "restock.guard.isKubeletsOwnName" $ }})
          ).map(name,
            JSONPatch{op: 'add', path: '/status/{{ $side }}/' + jsonpatch.escapeKey(name), value: '0'})
    {{- end }}
    # Tells a controller that was down at the boot that pods which came after this time met no stale value.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !has(object.metadata.annotations) || !has(object.status.conditions) ? [] :
          object.status.conditions.filter(condition, condition.type == 'Ready' && has(condition.lastHeartbeatTime)).map(ready,
            JSONPatch{
              op: 'add',
              path: '/metadata/annotations/restock.dev~1stripped-at-boot',
              value: object.status.nodeInfo.bootID + '/' + string(ready.lastHeartbeatTime)})
{{- end }}
