{{- with .Values.monitoring.dashboards -}}
{{- if .enabled -}}
{{- $metadata := include "tpuguard.metadata" $ | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tpuguard.clusterName" $ | replace ":" "." | printf "%s.dashboards" | quote }}
  namespace: {{ .namespace | default (include "tpuguard.namespace" $) | quote }}
  labels:
    {{- merge $metadata.labels (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- $maxAge := printf "\"%ss\"" (include "tpuguard.maxAge" $) }}
  {{- ($.Files.Glob "dashboards/*.json").AsConfig | replace "\"75s\"" $maxAge | nindent 2 }}
{{- end }}
{{- end }}
