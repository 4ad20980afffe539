{{- $name := include "tpuguard.service" . -}}
{{- if and $name (dig "service" "create" true .Values.gateway) -}}
{{- if and .Values.monitoring.serviceMonitor.enabled (eq $name (include "tpuguard.name" .)) -}}
  {{- fail (printf "The release's name, or fullnameOverride, gives the ServiceMonitor's Service the name %s, which gateway.service needs. Set another fullnameOverride, or use monitoring.podMonitor." $name) -}}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ include "tpuguard.namespace" . | quote }}
  labels:
    {{- /* Another component, so that the ServiceMonitor does not select it. */ -}}
    {{- set (include "tpuguard.labels" . | fromYaml) "app.kubernetes.io/component" "gateway" | toYaml | nindent 4 }}
spec:
  # Another node's values would look just as right, so a call never leaves its node.
  internalTrafficPolicy: Local
  # With no endpoint on the node, packets are dropped, and the SDK hangs. An agent that is not ready refuses at once.
  publishNotReadyAddresses: true
  # The agents of every release in this namespace. One that lacks a port of these names gets no call to it.
  selector:
    {{- omit (include "tpuguard.selector" . | fromYaml) "app.kubernetes.io/instance" | toYaml | nindent 4 }}
  ports:
    {{- range $port, $number := include "tpuguard.collectorPorts" . | fromJson }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}
    {{- end }}
{{- end }}
