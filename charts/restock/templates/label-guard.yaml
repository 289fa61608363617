{{- /* Takes the root context, the name's suffix, the action and the policy's spec. */ -}}
{{- define "restock.labelGuard" -}}
{{- $name := printf "%s-%s" (include "restock.fullname" .root) .suffix -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "restock.labels" .root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ .action }}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "restock.labels" .root | nindent 4 }}
spec:
  {{- toYaml .spec | nindent 2 }}
{{- end -}}

{{- $action := include "restock.labelGuardAction" . }}
{{- $warn := .Files.Get "files/label-guard.yaml" | fromYaml }}
{{- if eq $action "Deny" }}
{{- /* A refused controller would retry for ever. A binding cannot tell users apart, so Deny takes a second policy. */}}
{{- $isProgram := "(request.userInfo.username.startsWith('system:node:') || request.userInfo.username.startsWith('system:serviceaccount:'))" }}
{{- $deny := deepCopy $warn }}
{{- $_ := set $warn "matchConditions" (append $warn.matchConditions (dict "name" "a-kubelet-or-service-account" "expression" $isProgram)) }}
{{- $_ = set $deny "matchConditions" (append $deny.matchConditions (dict "name" "a-person" "expression" (print "!" $isProgram))) }}
{{- $_ = set (first $deny.validations) "messageExpression" (print
  "variables.finding + ' Move them, and wait up to 10 minutes. Or, to go ahead now, run \"kubectl annotate node ' + "
  "oldObject.metadata.name + ' restock.dev/paused=true\", make the change, and run \"kubectl annotate node ' + "
  "oldObject.metadata.name + ' restock.dev/paused-\".'") }}
{{ include "restock.labelGuard" (dict "root" . "suffix" "deny-labels-in-use" "action" "Deny" "spec" $deny) }}
---
{{- end }}
{{- if ne $action "None" }}
{{ include "restock.labelGuard" (dict "root" . "suffix" "warn-labels-in-use" "action" "Warn" "spec" $warn) }}
{{- end }}
