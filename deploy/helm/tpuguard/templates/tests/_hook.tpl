{{/* An uninstall leaves hooks behind, so these go when the test ends. Takes (list $ weight). */}}
{{- define "tpuguard.testMetadata" -}}
{{- $root := first . -}}
name: {{ printf "%s-test" (include "tpuguard.name" $root) | quote }}
namespace: {{ include "tpuguard.namespace" $root | quote }}
labels:
  {{- merge (include "tpuguard.testSelector" $root | fromYaml) (include "tpuguard.labels" $root | fromYaml) | toYaml | nindent 2 }}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
{{- end }}
