{{- define "tpuguard.scheme" -}}
{{ ternary "https" "http" .Values.tls.enabled }}
{{- end }}

{{- define "tpuguard.monitorMetadata" -}}
{{- $metadata := include "tpuguard.metadata" . | fromYaml -}}
{{ merge $metadata (dict "labels" (.Values.monitoring.labels | default dict)) | toYaml }}
{{- end }}

{{/* Managed Prometheus and the Operator spell these fields alike. */}}
{{- define "tpuguard.scrapeTls" -}}
{{- with .Values.tls -}}
{{- if .insecureSkipVerify -}}
insecureSkipVerify: true
{{- else -}}
serverName: {{ .serverName | quote }}
ca:
  secret:
    name: {{ .caSecretName | default .secretName | quote }}
    key: ca.crt
{{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list $ values), where the values are those of monitoring.podMonitor or monitoring.serviceMonitor. */}}
{{- define "tpuguard.operatorEndpoint" -}}
{{- $root := first . -}}
{{- $monitor := last . -}}
- port: metrics
  scheme: {{ include "tpuguard.scheme" $root }}
  interval: {{ $root.Values.monitoring.interval | quote }}
  {{- with $root.Values.monitoring.scrapeTimeout }}
  scrapeTimeout: {{ quote . }}
  {{- end }}
  {{- if $root.Values.tls.enabled }}
  tlsConfig:
    {{- include "tpuguard.scrapeTls" $root | nindent 4 }}
  {{- end }}
  relabelings:
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_node_name]
      targetLabel: node
    {{- with $monitor.relabelings }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $monitor.metricRelabelings }}
  metricRelabelings:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The Operator would skip such a monitor, and say so only in its own log. */}}
{{- define "tpuguard.checkScrape" -}}
{{- with .Values.monitoring -}}
  {{- if gt (include "tpuguard.seconds" (.scrapeTimeout | default "0s") | float64) (include "tpuguard.seconds" .interval | float64) -}}
    {{- fail (printf "monitoring.scrapeTimeout %s is longer than monitoring.interval %s, so nothing would be scraped. Use %[2]s or less." .scrapeTimeout .interval) -}}
  {{- end -}}
{{- end -}}
{{- end }}
