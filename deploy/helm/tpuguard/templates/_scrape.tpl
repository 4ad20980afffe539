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

{{- define "tpuguard.operatorEndpoint" -}}
- port: metrics
  scheme: {{ include "tpuguard.scheme" . }}
  interval: {{ .Values.monitoring.interval | quote }}
  {{- if .Values.tls.enabled }}
  tlsConfig:
    {{- include "tpuguard.scrapeTls" . | nindent 4 }}
  {{- end }}
  relabelings:
    - action: replace
      sourceLabels: [__meta_kubernetes_pod_node_name]
      targetLabel: node
{{- end }}
