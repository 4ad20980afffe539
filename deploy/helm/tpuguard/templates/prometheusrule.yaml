{{- if .Values.monitoring.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tpuguard.monitorMetadata" . | nindent 2 }}
spec:
  {{- include "tpuguard.ruleGroups" . | nindent 2 }}
{{- end }}
