{{- if .Values.monitoring.serviceMonitor.enabled -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "tpuguard.metadata" . | nindent 2 }}
spec:
  # Headless: each agent speaks for its own node, so a shared address would mean nothing.
  clusterIP: None
  selector:
    {{- include "tpuguard.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 10431
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tpuguard.monitorMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tpuguard.selector" . | nindent 6 }}
  endpoints:
    {{- include "tpuguard.operatorEndpoint" (list . .Values.monitoring.serviceMonitor) | nindent 4 }}
{{- end }}
