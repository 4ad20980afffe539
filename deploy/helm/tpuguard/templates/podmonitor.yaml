{{- if .Values.monitoring.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tpuguard.monitorMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tpuguard.selector" . | nindent 6 }}
  podMetricsEndpoints:
    {{- include "tpuguard.operatorEndpoint" (list . .Values.monitoring.podMonitor) | nindent 4 }}
{{- end }}
