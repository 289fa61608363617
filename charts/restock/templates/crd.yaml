{{- /* A template, because Helm never upgrades what is in a chart's crds/ folder. */ -}}
{{- if .Values.crds.enabled }}
{{- $metadata := dict "labels" (include "restock.labels" . | fromYaml) }}
{{- if .Values.crds.keep }}
{{- $_ := set $metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" "kustomize.toolkit.fluxcd.io/prune" "disabled") }}
{{- end }}
{{ .Files.Get "files/crd.yaml" | replace "\nmetadata:\n" (printf "\nmetadata:%s\n" (toYaml $metadata | nindent 2)) }}
{{- end }}
