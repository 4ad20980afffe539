{{/* Kubernetes expands $(NAME) in arguments and variables, and reads $$ as $. */}}
{{- define "tpuguard.literal" -}}
{{ ternary . (toJson .) (kindIs "string" .) | replace "$" "$$" | toJson }}
{{- end }}

{{/* The agent's variables. One in extraEnv replaces the chart's, since a name may appear only once. */}}
{{- define "tpuguard.env" -}}
{{- $api := .Values.kubernetes -}}
{{- $settings := dict
  "HOST_ROOT" "/host"
  "BACKEND" .Values.backend
  "INTERVAL" .Values.interval
  "SETTLE" .Values.settle
  "ALLOW_FAST_POLLING" .Values.allowFastPolling
  "ALLOW_IDLE_READS" .Values.allowIdleReads
  "OBSERVE_ONLY" .Values.observeOnly
  "GATEWAY_ADDRESS" (ternary "unix:///run/tpuguard/gateway.sock" "" .Values.gateway.enabled)
  "HOLDERS" (ternary "pods" "procfs" (eq .Values.profile "minimal"))
  "NO_KUBERNETES" (not $api.enabled)
  "NO_EVENTS" (and $api.enabled (not $api.events))
  "NODE_CONDITION" $api.nodeCondition
  "POD_LABEL" (join " " $api.podLabels)
  "TLS_CERT_FILE" (ternary "/etc/tpuguard/tls/tls.crt" "" .Values.tls.enabled)
  "TLS_KEY_FILE" (ternary "/etc/tpuguard/tls/tls.key" "" .Values.tls.enabled) -}}
{{- $env := dict -}}
{{- range $name, $value := $settings -}}
  {{- if $value }}{{ $_ := set $env (print "TPUGUARD_" $name) (dict "value" $value) }}{{ end -}}
{{- end -}}
{{- range $name, $path := dict "TPUGUARD_NODE_NAME" "spec.nodeName" "TPUGUARD_HOST_IP" "status.hostIP" -}}
  {{- $_ := set $env $name (dict "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) -}}
{{- end -}}
{{- range .Values.extraEnv }}{{ $_ := set $env .name . }}{{ end -}}
{{- range $name, $source := $env }}
- name: {{ $name | quote }}
  {{- if $source.valueFrom }}
  valueFrom:
    {{- toYaml $source.valueFrom | nindent 4 }}
  {{- else }}
  value: {{ include "tpuguard.literal" (get $source "value") }}
  {{- end }}
{{- end }}
{{- end }}

{{/* No CPU limit: throttling would stretch the time between a look and its read. */}}
{{- define "tpuguard.resources" -}}
{{- $sdk := eq .Values.backend "libtpu" -}}
{{- $defaults := dict
  "requests" (dict "cpu" "20m" "memory" (ternary "256Mi" "80Mi" $sdk))
  "limits" (dict "memory" (ternary "512Mi" "160Mi" $sdk)) -}}
{{ mergeOverwrite $defaults (.Values.resources | default dict) | toYaml }}
{{- end }}
