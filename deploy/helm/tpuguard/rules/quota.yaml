# Chips and cores by generation, zone and capacity type, and how they compare with the user's grants.
{{- $place := print .cluster ", node_pool, generation, zone, capacity_type" }}
{{- $grant := "generation, zone, preemptible" }}
{{- $placed := `tpu_node_info{generation!="", zone!="", capacity_type!=""}` }}
rules:
  # One series a node. It looks back because a new agent does not know its place until it has read its Node.
  - record: node:tpu_placement:info
    expr: |
      label_replace(label_replace(label_replace(
        topk by ({{ .node }}) (1, group by ({{ .node }}, generation, zone, capacity_type) (
          {{ include "withNode" $placed }}
          or on ({{ .node }})
          {{ include "withNode" (printf "last_over_time(%s[10m])" $placed) }}
          or on ({{ .node }})
          {{ include "withNode" `tpu_node_info` }}
        )),
        "generation", "unknown", "generation", ""), "zone", "unknown", "zone", ""),
        "capacity_type", "unknown", "capacity_type", "")

  {{- range $held := list "" "_held" }}
  - record: placement:tpu_chips{{ $held }}:sum
    expr: |
      sum by ({{ $place }}) (
        node:tpu_chips{{ $held }}:max
        * on ({{ $.node }}) group_left (generation, zone, capacity_type)
        topk by ({{ $.node }}) (1, node:tpu_placement:info)
      )

  - record: placement:tpu_cores{{ $held }}:sum
    expr: |
      2 * placement:tpu_chips{{ $held }}:sum{generation=~"v2|v3|v4|v5p|7x"}
      or placement:tpu_chips{{ $held }}:sum{generation=~"v5e|v6e"}
  {{- end }}

  {{- if .grants }}
  {{- range .grants }}
  - record: grant:tpu_cores:limit
    expr: vector({{ .cores }})
    labels: {{ toJson .labels }}
  {{- end }}

  # Quota is spent by chips that exist, held or not. Those of unknown place are neither in a grant nor outside.
  {{- $cores := `label_replace(label_replace(
          placement:tpu_cores:sum{zone!="unknown", capacity_type!="unknown"},
          "preemptible", "false", "capacity_type", ".*"), "preemptible", "true", "capacity_type", "spot|preemptible|flex-start")` }}
  {{- $limit := printf "max by (%s) (grant:tpu_cores:limit)" $grant }}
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
        unless on ({{ $grant }}) grant:tpu_cores:limit
      )

  - alert: GrantNearLimit
    severity: warning
    summary: A TPU grant is nearly used up.
    description: The <generation> TPUs in <zone> (preemptible=<preemptible>) are near or over their grant's limit.
    expr: grant:tpu_cores_present:ratio >= {{ .alerts.GrantNearLimit.ratio }}

  - alert: OutsideGrants
    severity: warning
    summary: TPUs are running outside every grant, and may be billed.
    description: No grant covers the <capacity_type> <generation> TPUs in <zone>.
    expr: placement:tpu_cores_outside_grants:sum > 0
  {{- end }}
