# Chips and cores by generation, zone and capacity type, and how they compare with the user's grants.
{{- $place := print .cluster ", node_pool, generation, zone, capacity_type" }}
{{- $grant := "generation, zone, preemptible" }}
{{- $placed := `tpu_node_info{generation!="", zone!="", capacity_type!=""}` }}
{{- $inCores := `2 * last_over_time(placement:tpu_chips%[1]s:sum{generation=~"v2|v3|v4|v5p|7x"}[$last_round])
  or last_over_time(placement:tpu_chips%[1]s:sum{generation=~"v5e|v6e"}[$last_round])` }}
rules:
  # One series a node. It looks back because a new agent does not know its place until it has read its Node.
  - record: node:tpu_placement:info
    expr: |
      label_replace(label_replace(label_replace(
        topk by ({{ .node }}) (1, group by ({{ .node }}, generation, zone, capacity_type) (
          {{ include "withNode" (printf "last_over_time(%s[10m])" $placed) }}
          or on ({{ .node }})
          {{ include "withNode" `
            last_over_time(tpu_node_info{generation=""}[$max_age]) or last_over_time(tpu_node_info{zone=""}[$max_age])
            or last_over_time(tpu_node_info{capacity_type=""}[$max_age])` }}
        )),
        "generation", "unknown", "generation", ""), "zone", "unknown", "zone", ""),
        "capacity_type", "unknown", "capacity_type", "")

  {{- range $held := list "" "_held" }}
  - record: placement:tpu_chips{{ $held }}:sum
    expr: |
      sum by ({{ $place }}) (
        topk by ({{ $.node }}) (1, last_over_time(node:tpu_chips{{ $held }}:max[$max_age]))
        * on ({{ $.node }}) group_left (generation, zone, capacity_type)
        topk by ({{ $.node }}) (1, timestamp(node:tpu_placement:info)) ^ 0
      )

  - record: placement:tpu_cores{{ $held }}:sum
    expr: {{ printf $inCores $held | quote }}
  {{- end }}

  {{- if .grants }}
  {{- range .grants }}
  - record: grant:tpu_cores:limit
    expr: vector({{ .cores }})
    labels: {{ toJson .labels }}
  {{- end }}

  # Quota is spent by chips that exist, held or not. Those of unknown place are neither in a grant nor outside.
  {{- $leftOut := ternary "unknown|reserved" "unknown" .grantsIgnoreReserved }}
  {{- $cores := printf `label_replace(label_replace(
          last_over_time(placement:tpu_cores:sum{zone!="unknown", capacity_type!~"%s"}[$last_round]),
          "preemptible", "false", "capacity_type", ".*"), "preemptible", "true", "capacity_type", "spot|preemptible|flex-start")` $leftOut }}
  {{- $limit := printf "max by (%s) (last_over_time(grant:tpu_cores:limit[$last_round]))" $grant }}
  # Clusters share a grant, so here they are added up.
  - record: grant:tpu_cores_present:ratio
    expr: |
      sum by ({{ $grant }}) (
        {{ $cores }}
      ) / {{ $limit }}
      or 0 * {{ $limit }}

  - record: placement:tpu_cores_outside_grants:sum
    expr: |
      sum by ({{ $place }}) (
        {{ $cores }}
        unless on ({{ $grant }}) {{ $limit }}
      )

  - alert: GrantNearLimit
    severity: warning
    next: [zoneTpus]
    summary: A TPU grant is nearly used up.
    description: The <generation> TPUs in <zone> (preemptible=<preemptible>) are near or over their grant's limit.
    expr: last_over_time(grant:tpu_cores_present:ratio[$last_round]) >= {{ .alerts.GrantNearLimit.ratio }}

  - alert: OutsideGrants
    severity: warning
    next: [poolNodes, zoneTpus]
    summary: TPUs are running outside every grant, and may be billed.
    description: No grant covers the <capacity_type> <generation> TPUs in <zone>.
    expr: last_over_time(placement:tpu_cores_outside_grants:sum[$last_round]) > 0
  {{- end }}
