{{/*
The one source of every rule. Each file in rules/ is a template for one group, and sees the scope that is built
below. An alert there has these fields:

  alert, expr, severity, summary
  description     <label> stands for that label's value
  next            the commands to offer, best first, by their names in tpuguard.command. The default is [status]
  namesItsJob     its expression gives the job's namespace, which is right on a shared node too
  evenIfUnknown   fire on a node that has no node:tpuguard_context:info too
  waitsItself     its expression applies the value `for`, so Prometheus must not wait again

A new alert also needs its entry in values.yaml and values.schema.json, its default in _alerts.tpl for --reuse-values,
its section in the runbook, and its fault in tests/deploy/test_rules.py. After any change, run `make manifests`.

In a file with `perNode: true`, each alert is given its node's pool, and the namespace and JobSet of that node's job.

Managed Prometheus has no staleness markers: a bare selector returns a series for 5 minutes after it has ended,
and that goes for recorded series and ALERTS too. So a rule reads through last_over_time, with one of two windows:

  $max_age        for a scraped series, or one that another group records. $max_age_seconds is for timestamp()
  $last_round     for a series that this group records. It is shorter, since delays add up along a chain of rules

A rule's time goes into the series that it selects, whatever it then filters out. So where several rules need the few
series of a large family that are not 0, one records them and the others read that.
*/}}
{{- define "tpuguard.ruleGroups" -}}
{{- $cluster := "project_id, location, cluster" -}}
{{- $node := print $cluster ", node" -}}
{{- $alerts := include "tpuguard.alertValues" . | fromJson -}}
{{- $monitoring := set (deepCopy .Values.monitoring) "alerts" $alerts -}}
{{- $scrape := include "tpuguard.seconds" $monitoring.interval | int -}}
{{- $round := include "tpuguard.seconds" $monitoring.rules.interval | int -}}
{{- $maxAge := include "tpuguard.maxAge" . -}}
{{- $podLabels := list -}}
{{- range .Values.kubernetes.podLabels -}}
  {{- $podLabels = append $podLabels (print "label_" (regexReplaceAll "[^a-zA-Z0-9]" . "_")) -}}
{{- end -}}
{{- /*
cluster, node, target (one agent), job (its pod on one host) and wholeJob are the labels that identify each. addPool is a join.
Two are formats for printf: onePerNode reads one series a node from a record of the same group, and fromAgent reads the
agent's own verdict on an alert.
*/ -}}
{{- $scope := dict
  "cluster" $cluster
  "node" $node
  "target" (print $cluster ", job, instance, pod")
  "job" "workload_namespace, workload_pod, slurm_job"
  "wholeJob" "workload_namespace, workload_kind, workload_name"
  "podLabels" $podLabels
  "addPool" (printf "* on (%[1]s) group_left (node_pool) topk by (%[1]s) (1, timestamp(node:tpuguard_context:info)) ^ 0" $node)
  "onePerNode" (printf "topk by (%s) (1, last_over_time(%%s[$last_round]))" $node)
  "fromAgent" (printf "group by (%s) (%s)" $node (include "withNode" `last_over_time(tpuguard_alert{alert="%s"}[$max_age])`))
  "shorterInterval" (min $scrape $round)
  "autoscaling" ($monitoring.rules.autoscaling | default false)
  "alerts" $alerts
  "grants" (include "tpuguard.grants" . | fromJson)
  "grantsIgnoreReserved" ($monitoring.grantsIgnoreReserved | default false)
  "Template" .Template -}}
{{- $groups := list -}}
{{- range $path, $_ := .Files.Glob "rules/*.yaml" -}}
  {{- $file := tpl ($.Files.Get $path) $scope | fromYaml -}}
  {{- with $file.Error }}{{ fail (print $path ": " .) }}{{ end -}}
  {{- $rules := list -}}
  {{- range $rule := $file.rules -}}
    {{- if $rule.record -}}
      {{- $rules = append $rules $rule -}}
    {{- else if (get $monitoring.alerts $rule.alert).enabled -}}
      {{- $parts := dict "rule" $rule "perNode" $file.perNode "node" $scope.node "monitoring" $monitoring -}}
      {{- $rules = append $rules (include "tpuguard.alert" $parts | fromJson) -}}
    {{- end -}}
  {{- end -}}
  {{- /* Managed Prometheus refuses a group with no rules, and some versions one with no interval. */ -}}
  {{- if $rules -}}
    {{- range $rules -}}
      {{- $expr := .expr | replace "$max_age_seconds" $maxAge | replace "$max_age" (print $maxAge "s") -}}
      {{- $_ := set . "expr" ($expr | replace "$last_round" (print (div (add (mul 3 $round) 1) 2) "s")) -}}
    {{- end -}}
    {{- $name := print "tpuguard-" (base $path | trimSuffix ".yaml") -}}
    {{- $groups = append $groups (dict "name" $name "interval" ($file.interval | default $monitoring.rules.interval) "rules" $rules) -}}
  {{- end -}}
{{- end -}}
{{ toYaml (dict "groups" $groups) }}
{{- end }}

{{/* Seconds for which a sample counts as current: enough for one missed scrape or evaluation, and a slow write. */}}
{{- define "tpuguard.maxAge" -}}
{{- $scrape := include "tpuguard.seconds" .Values.monitoring.interval -}}
{{- $round := include "tpuguard.seconds" .Values.monitoring.rules.interval -}}
{{ add (mul 2 (max $scrape $round)) 15 }}
{{- end }}

{{/*
Gives an expression's series the label `node`: the scraper's if there is one, else `instance` without its port.
The label `target` stays on, so that two series which differ only in having `node` do not collide.
The pattern fails at its first character where there is a `node`, which keeps this cheap.
*/}}
{{- define "withNode" -}}
label_replace(label_join({{ . }}, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
{{- end }}
