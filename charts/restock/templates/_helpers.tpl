{{- define "restock.name" -}}
{{- default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "restock.fullname" -}}
{{- $name := include "restock.name" . -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- default $joined .Values.fullnameOverride | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "restock.selectorLabels" -}}
app.kubernetes.io/name: {{ include "restock.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- /* `restock check` finds the install by part-of. */ -}}
{{- define "restock.labels" -}}
{{ include "restock.selectorLabels" . }}
app.kubernetes.io/part-of: restock
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- /* Takes the root context and a map of further labels. */ -}}
{{- define "restock.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "restock.fullname" $root | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "restock.labels" $root | fromYaml) (index . 1) | toYaml | nindent 2 }}
{{- end -}}

{{- define "restock.serviceAccountName" -}}
{{- if .Values.serviceAccount.create -}}
{{- default (include "restock.fullname" .) .Values.serviceAccount.name -}}
{{- else -}}
{{- required "serviceAccount.name is needed when serviceAccount.create is false: the role must not go to the default account" .Values.serviceAccount.name -}}
{{- end -}}
{{- end -}}

{{- define "restock.image" -}}
{{- $released := default "" (index .Chart.Annotations "restock.dev/image") -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else if and (not .tag) (hasPrefix (printf "%s@" .repository) $released) -}}
{{ $released }}
{{- else -}}
{{ .repository }}:{{ kindIs "float64" .tag | ternary (int64 .tag) .tag | default $.Chart.AppVersion }}
{{- end -}}
{{- end -}}
{{- end -}}

{{- /* The heap limit in MiB for a memory limit. Node itself, its young generation and its buffers need the rest. */ -}}
{{- define "restock.heapMiB" -}}
{{- $text := kindIs "string" . | ternary . (int64 . | toString) -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $mib := divf (mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text))) 1048576 -}}
{{- if lt $mib 128.0 -}}
{{- fail (printf "resources.limits.memory is %s; restock needs at least 128Mi" $text) -}}
{{- end -}}
{{- mulf (subf $mib 64) 0.75 | int -}}
{{- end -}}

{{- /* The apiVersion of the guard, or nothing where it is off. */ -}}
{{- define "restock.guardApiVersion" -}}
{{- $mode := toString .Values.guard.enabled -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- $group := "admissionregistration.k8s.io" -}}
{{- if eq $mode "false" -}}
{{- else if $apis.Has (printf "%s/v1/MutatingAdmissionPolicy" $group) -}}
{{ $group }}/v1
{{- else if $apis.Has (printf "%s/v1beta1/MutatingAdmissionPolicy" $group) -}}
{{ $group }}/v1beta1
{{- else if $apis.Has "v1/Node" -}}
{{- /* Helm knows kinds only if it has asked a cluster, so this cluster has no such API. */ -}}
{{- if eq $mode "true" -}}
{{- fail "guard.enabled is true, but the cluster has no MutatingAdmissionPolicy API; turn that API on, or use auto or false" -}}
{{- end -}}
{{- else if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version -}}
{{- /* With no cluster to ask, as in `helm template`, the version decides. From this one the API is on by default. */ -}}
{{ $group }}/v1
{{- else if eq $mode "true" -}}
{{ $group }}/v1beta1
{{- end -}}
{{- end -}}

{{- /* CEL: whether `name` is an extended resource's. */ -}}
{{- define "restock.guard.isExtendedName" -}}
size(name) <= 317 && !name.contains('kubernetes.io/') && !name.startsWith('requests.') &&
name.matches('^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*$')
{{- end -}}

{{- /* CEL: whether `name` is one that a kubelet reports by itself. This and the next follow src/model/kubelet-names.ts. */ -}}
{{- define "restock.guard.isKubeletsOwnName" -}}
name in ['management.workload.openshift.io/cores', 'workload.openshift.io/enable-shared-cpus']
{{- end -}}

{{- /* CEL: whether the Node in the given variable is a virtual kubelet's, which has no device plugins. */ -}}
{{- define "restock.guard.isVirtualKubelet" -}}
{{ . }}.metadata.?labels[?'type'].orValue('') == 'virtual-kubelet' ||
{{ . }}.metadata.?labels[?'liqo.io/type'].orValue('') == 'virtual-node' ||
{{ . }}.spec.?taints.orValue([]).exists(taint, taint.key == 'virtual-kubelet.io/provider')
{{- end -}}

{{- /* Whether new nodes are meant to be gated. guard.enabled=false is the off switch for that too. */ -}}
{{- define "restock.gatesNewNodes" -}}
{{- and (not (empty .Values.guard.gateNewNodes)) (ne (toString .Values.guard.enabled) "false") -}}
{{- end -}}

{{- /* With --reuse-values, an older release's values have no labelGuard. */ -}}
{{- define "restock.labelGuardAction" -}}
{{- $action := dig "action" "Warn" (default dict .Values.labelGuard) -}}
{{- if and (eq $action "Deny") (not .Values.watchPods) -}}
{{- fail "labelGuard.action is Deny, but with watchPods false restock cannot know which labels are in use; change one of them" -}}
{{- end -}}
{{- .Values.watchPods | empty | ternary "None" $action -}}
{{- end -}}
