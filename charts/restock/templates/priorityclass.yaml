{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "restock.fullname" . }}
  labels:
    {{- include "restock.labels" . | nindent 4 }}
description: Keeps restock from being preempted or evicted before ordinary pods. It preempts none itself.
# The highest that is not reserved for the system's own classes.
value: 1000000000
preemptionPolicy: Never
{{- end }}
