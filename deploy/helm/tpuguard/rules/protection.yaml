# How far the fleet is protected, for its dashboard. The gaps are those that fail `tpuguard fleet`, but that
# agent_missing stands for both no_agent and silent.
{{- $pool := print .cluster ", node_pool" }}
{{- $gap := `label_replace(%s, "gap", "%s", "", "")` }}
{{- $gaps := printf "group by (%s, gap) (\n        %s\n      )" .node (list
  (printf $gap "last_over_time(node:tpuguard_missing:info[$max_age])" "agent_missing")
  (printf $gap `last_over_time(node:tpuguard_hold:info{reason=~"blind|no_chips|no_exporter"}[$max_age])` "blind")
  (printf $gap `last_over_time(node:tpuguard_hold:info{reason="paused"}[$max_age])` "paused")
  (printf $gap (include "withNode" `last_over_time(tpuguard_build_info{mode="observe-only"}[$max_age])`) "observe_only")
  (printf $gap "last_over_time(node:tpu_foreign_collectors:max[$max_age])" "unguarded_collector")
  | join "\n        or ") }}
rules:
  # A protected node has none of these. A node that has no agent has no known pool.
  - record: node:tpuguard_gap:info
    expr: |
      {{ $gaps }}
      {{ .addPool }}
      or on ({{ .node }}, gap)
      {{ $gaps }}

  - record: node_pool:tpuguard_protected_nodes:count
    expr: |
      count by ({{ $pool }}) (
        topk by ({{ .node }}) (1, last_over_time(node:tpu_chips:max[$max_age]))
        unless on ({{ .node }}) last_over_time(node:tpuguard_gap:info[$last_round])
      )

  # The number of nodes. Agents of 0.2 do not name a collector's job.
  - record: job:tpu_unguarded_collectors:count
    expr: |
      count by ({{ $pool }}, kind, {{ .wholeJob }}) (
        (
          group by ({{ .node }}, kind, {{ .wholeJob }}) (
            {{ include "withNode" `last_over_time(tpu_collector_info{guarded_by="none"}[$max_age])` }}
          )
          or on ({{ .node }}, kind) last_over_time(node:tpu_foreign_collectors:max[$max_age])
        )
        * on ({{ .node }}) group_left (node_pool)
        topk by ({{ .node }}) (1, last_over_time(node:tpuguard_gap:info{gap="unguarded_collector"}[$last_round]))
      )

  # A job announces its close only if all its hosts do.
  - record: job:tpu_announces_close:min
    expr: |
      min by ({{ .cluster }}, {{ .wholeJob }}) (
        min by ({{ .target }}, {{ .job }}) (last_over_time(tpu_job_announces_close[$max_age]))
        * on ({{ .target }}, {{ .job }}) group_right () last_over_time(tpu_workload_info{workload_name!=""}[$max_age])
      )
