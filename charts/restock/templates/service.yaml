apiVersion: v1
kind: Service
metadata:
  {{- include "restock.metadata" (list . dict) | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  # A replica that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    {{- include "restock.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.service.port }}
      targetPort: metrics
