{{- if .Values.monitoring.podMonitoring.enabled -}}
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  {{- include "tpuguard.monitorMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tpuguard.selector" . | nindent 6 }}
  targetLabels:
    metadata: [pod, container, node]
  endpoints:
    - port: metrics
      scheme: {{ include "tpuguard.scheme" . }}
      interval: {{ .Values.monitoring.interval | quote }}
      {{- with .Values.monitoring.scrapeTimeout }}
      timeout: {{ quote . }}
      {{- end }}
      {{- with .Values.monitoring.podMonitoring.metricRelabelings }}
      metricRelabeling:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.tls.enabled }}
      tls:
        {{- include "tpuguard.scrapeTls" . | nindent 8 }}
      {{- end }}
{{- end }}
