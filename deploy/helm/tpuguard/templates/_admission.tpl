{{/* For the policies and their ConfigMaps, whose names may not have a colon. Takes (list $ policy). */}}
{{- define "tpuguard.policyName" -}}
{{ last . }}.{{ (first .).Release.Name }}.{{ (first .).Release.Namespace }}.tpuguard
{{- end }}

{{/*
A policy's binding, and then the policy up to its matchConditions, which the caller goes on with.
Takes (list $ policy operator namespaces). The policy is its key under `admission`, and the operator is In or NotIn.
*/}}
{{- define "tpuguard.policyHead" -}}
{{- $root := first . -}}
{{- $value := print "admission." (index . 1) -}}
{{- $name := include "tpuguard.policyName" (slice . 0 2) -}}
{{- if not (last .) -}}
  {{- fail (printf "%s.enabled needs %s.namespaces: the namespaces whose new pods it may change." $value $value) -}}
{{- end -}}
{{- $api := "" -}}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" -}}
  {{- if $root.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}{{ $api = . }}{{ end -}}
{{- end -}}
{{- if not $api -}}
  {{- fail (printf "%s needs the MutatingAdmissionPolicy API, which this cluster (%s) does not serve. It is on by default from Kubernetes 1.36. Set %s.enabled=false. With `helm template`, which asks no cluster, pass --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy." $value $root.Capabilities.KubeVersion.Version $value) -}}
{{- end -}}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "tpuguard.labels" $root | nindent 4 }}
spec:
  policyName: {{ quote $name }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "tpuguard.labels" $root | nindent 4 }}
spec:
  # If an expression fails, the pod is admitted as it is.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: {{ index . 2 }}, values: {{ last . | uniq | toJson }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
{{- end }}

{{/* The limits for new pods as JSON, by a container's name, within the bounds of `tpuguard headroom`. */}}
{{- define "tpuguard.headroomLimits" -}}
{{- $values := .Values.admission.headroom -}}
{{- $limits := dict "vbar-control-agent" (include "tpuguard.memoryLimit" (list "memory" (dig "memory" "512Mi" $values))) -}}
{{- range $name, $limit := $values.containers -}}
  {{- if not (regexMatch "^[a-z0-9][a-z0-9-]{0,62}$" $name) -}}
    {{- fail (printf "admission.headroom.containers has %q, which is not a container's name, such as tpu-device-plugin." $name) -}}
  {{- end -}}
  {{- /* Under --reuse-values, null is how an entry is taken out. */ -}}
  {{- if not (kindIs "invalid" $limit) -}}
    {{- $_ := set $limits $name (include "tpuguard.memoryLimit" (list (print "containers." $name) $limit)) -}}
  {{- end -}}
{{- end -}}
{{ toJson $limits }}
{{- end }}

{{/* Takes (list key limit). The key is the limit's, under admission.headroom. */}}
{{- define "tpuguard.memoryLimit" -}}
{{- $memory := last . | toString -}}
{{- $mebibytes := mul (regexFind "^[0-9]+" $memory | atoi) (ternary 1024 1 (hasSuffix "Gi" $memory)) -}}
{{- if or (not (regexMatch "^[1-9][0-9]{0,4}[MG]i$" $memory)) (gt $mebibytes 16384) -}}
  {{- fail (printf "admission.headroom.%s %q is not a whole number of Mi or Gi up to 16Gi, such as 512Mi." (first .) $memory) -}}
{{- end -}}
{{ $memory }}
{{- end }}
