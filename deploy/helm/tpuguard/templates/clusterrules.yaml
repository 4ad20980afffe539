{{- if .Values.monitoring.clusterRules.enabled -}}
apiVersion: monitoring.googleapis.com/v1
# Rules would see only this namespace, and so no node's series from kube-state-metrics.
kind: ClusterRules
metadata:
  # Unlike RBAC's, this name cannot hold a colon.
  name: {{ include "tpuguard.clusterName" . | replace ":" "." | quote }}
  labels:
    {{- (include "tpuguard.monitorMetadata" . | fromYaml).labels | toYaml | nindent 4 }}
spec:
  {{- include "tpuguard.ruleGroups" . | nindent 2 }}
{{- end }}
