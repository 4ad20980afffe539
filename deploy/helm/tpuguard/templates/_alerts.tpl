{{/*
monitoring.alerts as JSON. `helm upgrade --reuse-values` does not bring in values.yaml, so the alerts that are newer
than 0.1.0 have their defaults here too.
*/}}
{{- define "tpuguard.alertValues" -}}
{{- $alerts := mergeOverwrite (dict
  "SensorDown" (dict "enabled" true "for" "10m")
  "JobHung" (dict "enabled" true)
  "SliceError" (dict "enabled" true)
  "JobStopped" (dict "enabled" true "for" "2m")
  "SliceStalled" (dict "enabled" true "for" "15m" "ratio" 0.01)
  "JobNeverBusy" (dict "enabled" true "for" "1h")
  "VbarAgentMissing" (dict "enabled" true)
  "LeftoverHolder" (dict "enabled" true "for" "2m")) (deepCopy .Values.monitoring.alerts) -}}
{{ set $alerts "MetricsHeld" (include "tpuguard.metricsHeld" . | fromJson) | toJson }}
{{- end }}

{{/* A rise takes two samples to see, and a label of the user's must not replace one that tells alerts apart. */}}
{{- define "tpuguard.checkAlerts" -}}
{{- $interval := .Values.monitoring.interval -}}
{{- $twoScrapes := mulf 2 (include "tpuguard.seconds" $interval) -}}
{{- $withRules := or .Values.monitoring.prometheusRule.enabled .Values.monitoring.clusterRules.enabled -}}
{{- $taken := splitList " " "alertname alertstate service severity project_id location cluster node node_pool workload workload_namespace workload_pod workload_jobset workload_job workload_kind workload_name slurm_job chip port pci_address kind generation zone capacity_type preemptible" -}}
{{- range $name, $alert := .Values.monitoring.alerts -}}
  {{- if and $withRules $alert.enabled $alert.window (lt (include "tpuguard.seconds" ($alert.window | default "0s") | float64) $twoScrapes) -}}
    {{- fail (printf "monitoring.alerts.%s.window %s is shorter than two scrapes at monitoring.interval %s, so the alert could miss its event. Use %.0fs or more." $name $alert.window $interval $twoScrapes) -}}
  {{- end -}}
  {{- range $label, $text := $alert.labels -}}
    {{- if not (regexMatch "^[a-zA-Z][a-zA-Z0-9_]*$" $label) -}}
      {{- fail (printf "monitoring.alerts.%s.labels has %q, which is not a label's name. Use letters, digits and _, and begin with a letter." $name $label) -}}
    {{- end -}}
    {{- if has $label $taken -}}
      {{- fail (printf "monitoring.alerts.%s.labels.%s would replace a label that the rules set. Choose another name. The severity has a value of its own." $name $label) -}}
    {{- end -}}
    {{- if contains "{{" $text -}}
      {{- fail (printf "monitoring.alerts.%s.labels.%s contains {{, which Prometheus would run as a template. Use plain text." $name $label) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and $withRules (gt $twoScrapes 300.0) -}}
  {{- fail (printf "monitoring.interval %s is too long for the rules, whose windows of 5m must hold two scrapes. Use 150s or less." $interval) -}}
{{- end -}}
{{- end }}

{{/*
The agent has already waited when it reports MetricsHeld (see Snapshot.metrics_held). `for` still means how long
the fault must last in all, so the rule waits only for the rest.
*/}}
{{- define "tpuguard.metricsHeld" -}}
{{- $alert := .Values.monitoring.alerts.MetricsHeld -}}
{{- $waited := maxf (mulf 20 (include "tpuguard.seconds" .Values.interval)) (mulf 2 (include "tpuguard.seconds" .Values.settle)) -}}
{{- $rest := subf (include "tpuguard.seconds" ($alert.for | default "0s")) $waited | int -}}
{{ ternary (dict "for" (print $rest "s")) dict (gt $rest 0) | merge (omit $alert "for") | toJson }}
{{- end }}

{{- define "tpuguard.alert" -}}
{{- $values := get .monitoring.alerts .rule.alert -}}
{{- $alert := dict
  "alert" .rule.alert
  "expr" (ternary (include "tpuguard.withContext" .) .rule.expr (not (empty .perNode)))
  "labels" (merge (dict "severity" ($values.severity | default .rule.severity) "service" "tpuguard") ($values.labels | default dict))
  "annotations" (dict
    "summary" .rule.summary
    "description" (regexReplaceAll "<(\\w+)>" .rule.description "{{ $$labels.${1} }}")
    "command" (include "tpuguard.command" (.rule.next | default (list "status")))
    "runbook_url" (print .monitoring.rules.runbookUrl "#" (lower .rule.alert))) -}}
{{ merge $alert (ternary (pick $values "for") dict (empty .rule.waitsItself)) | toJson }}
{{- end }}

{{/*
A Prometheus template for the first of the named commands that an alert has the labels for. Each entry below is a
condition and a command. A pool or a namespace shows that the node is in Kubernetes. With neither, the command is
the one to run on the host itself.

Users choose some label values, so every character that a shell could act on is escaped. A terminal acts on a control
character even then, so that is replaced.
*/}}
{{- define "tpuguard.command" -}}
{{- $inKubernetes := "or $labels.node_pool $labels.workload_namespace" -}}
{{- $slice := "kubectl tpuguard slice --namespace <workload_namespace>" -}}
{{- $commands := dict
  "jobset" (list "and $labels.workload_namespace $labels.workload_jobset" (print $slice " jobset/<workload_jobset>"))
  "job" (list "and $labels.workload_namespace $labels.workload_job" (print $slice " job/<workload_job>"))
  "pod" (list "and $labels.workload_namespace $labels.workload_pod" (print $slice " pod/<workload_pod>"))
  "status" (list $inKubernetes "kubectl tpuguard status <node>")
  "doctor" (list $inKubernetes "kubectl tpuguard doctor <node>")
  "headroom" (list $inKubernetes "kubectl tpuguard headroom --node <node>")
  "agentPod" (list (print $inKubernetes " (gt $value 1.0)") "kubectl get pods -A -o wide -l app.kubernetes.io/name=tpuguard --field-selector spec.nodeName=<node>")
  "poolNodes" (list "$labels.node_pool" "kubectl get nodes -l cloud.google.com/gke-nodepool=<node_pool>")
  "zoneTpus" (list "$labels.zone" "gcloud compute tpus tpu-vm list --zone <zone>") -}}
{{- $escaped := "{{ $$labels.${1} | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\\w.-]` `\\$$0` }}" -}}
{{- range $index, $name := . -}}
  {{- $entry := get $commands $name -}}
  {{- printf "{{ %s %s }}" (ternary "if" "else if" (eq $index 0)) (first $entry) -}}
  {{- regexReplaceAll "<(\\w+)>" (last $entry) $escaped -}}
{{- end -}}
{{ "{{ else }}tpuguard status{{ end }}" }}
{{- end }}

{{/*
An alert whose labels change is a new alert: it would page again when the crash ends the job. So one that is
already active keeps the pool, namespace and JobSet that it began with.

The join is by %, which leaves a value as it is, since a timestamp is far larger. To multiply, every alert would
first have to turn each node's timestamp into 1.
*/}}
{{- define "tpuguard.withContext" -}}
(
{{ trim .rule.expr | indent 2 }}
)
% on ({{ .node }}) group_left (node_pool, {{ if not .rule.namesItsJob }}workload_namespace, {{ end }}workload_jobset)
topk by ({{ .node }}) (1,
  timestamp(ALERTS{service="tpuguard", alertname="{{ .rule.alert }}"}) > time() - $max_age_seconds
  or on ({{ .node }}) timestamp(node:tpuguard_context:info)
)
{{- if .rule.evenIfUnknown }}
or on ({{ .node }}) (
{{ trim .rule.expr | indent 2 }}
)
{{- end }}
{{ end }}
