{{- if (.Values.sliceRole).create -}}
{{- $name := print (include "tpuguard.clusterName" .) ":slice" -}}
{{- /* The proxy reaches any port of a pod, so it is given in the agents' namespace alone. */ -}}
{{- $roles := dict
  "ClusterRole" (dict "nodes" "list" "pods" "list" "events" "list" "jobs" "list" "jobsets" "list")
  "Role" (dict "pods" "list" "pods/proxy" "get") -}}
{{- $groups := dict "jobs" "batch" "jobsets" "jobset.x-k8s.io" -}}
{{- range $kind, $verbs := $roles }}
{{- $metadata := dict "name" $name "labels" (include "tpuguard.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" (include "tpuguard.namespace" $) }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $resource, $verb := $verbs }}
  - apiGroups: [{{ get $groups $resource | quote }}]
    resources: [{{ $resource }}]
    verbs: [{{ $verb }}]
  {{- end }}
{{- with $.Values.sliceRole.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
