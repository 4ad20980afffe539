{{- define "tpuguard.name" -}}
{{- $name := ternary .Release.Name (printf "%s-tpuguard" .Release.Name) (contains "tpuguard" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- end }}

{{- define "tpuguard.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/* For objects outside the release's namespace, where releases of one name would collide. */}}
{{- define "tpuguard.clusterName" -}}
tpuguard:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "tpuguard.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "tpuguard.name" .) }}
{{- end }}

{{/* A tag of digits arrives as a number, which would otherwise print as 2.0260102e+07. */}}
{{- define "tpuguard.tag" -}}
{{- $tag := .Values.image.tag -}}
{{ ternary "" $tag (kindIs "invalid" $tag) | toJson | trimAll "\"" | default .Chart.AppVersion }}
{{- end }}

{{- define "tpuguard.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ include "tpuguard.tag" $ }}{{ end }}
{{- end -}}
{{- end }}

{{/*
The pod's field, or nothing. The form of `global` is the parent chart's choice, so the schema cannot hold it to ours:
it may be a list or a single secret, each an object or a plain name, and a name of digits arrives as a number.
*/}}
{{- define "tpuguard.pullSecrets" -}}
{{- $given := .Values.imagePullSecrets | default (.Values.global).imagePullSecrets -}}
{{- $secrets := list -}}
{{- range $name := ternary $given (list $given) (kindIs "slice" $given) -}}
  {{- if kindIs "map" $name }}{{ $name = $name.name }}{{ end -}}
  {{- with $name }}{{ $secrets = append $secrets (dict "name" (toJson . | trimAll "\"")) }}{{ end -}}
{{- end -}}
{{- with $secrets }}{{ dict "imagePullSecrets" . | toYaml }}{{ end -}}
{{- end }}

{{/* The earlier release that the tag plainly names, such as 0.1 for v0.1.0-libtpu, or nothing. */}}
{{- define "tpuguard.olderImage" -}}
{{- $tag := include "tpuguard.tag" . | trimPrefix "v" -}}
{{- if and (not .Values.image.digest) (regexMatch `^0\.[12]($|[._-])` $tag) }}{{ trunc 3 $tag }}{{ end -}}
{{- end }}

{{- define "tpuguard.selector" -}}
app.kubernetes.io/name: tpuguard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: agent
{{- end }}

{{/* Another name too, so that nothing which looks for agents finds the test's pod. */}}
{{- define "tpuguard.testSelector" -}}
app.kubernetes.io/name: tpuguard-test
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: test
{{- end }}

{{/* The chart's own labels win, so that no extra one can break a selector. */}}
{{- define "tpuguard.labels" -}}
{{- $own := dict
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/managed-by" .Release.Service
  "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") -}}
{{ merge (include "tpuguard.selector" . | fromYaml) $own (.Values.extraLabels | default dict) | toYaml }}
{{- end }}

{{- define "tpuguard.metadata" -}}
name: {{ include "tpuguard.name" . | quote }}
namespace: {{ include "tpuguard.namespace" . | quote }}
labels:
  {{- include "tpuguard.labels" . | nindent 2 }}
{{- end }}
