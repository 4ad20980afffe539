# What the fleet dashboard reads. Each node is first reduced to one series, since an agent and its successor
# can both have series for a while, and so can a job and the next.
{{- $pool := print .cluster ", node_pool" }}
{{- $workload := "workload_namespace, workload_jobset, workload_job, slurm_job, workload" }}
{{- $chips := printf .onePerNode "node:tpu_chips:max" }}
{{- $tensorcore := "node:tpu_tensorcore_utilization_ratio:avg" }}
{{- $named := printf .onePerNode (print $tensorcore `{workload!=""}`) }}
rules:
  {{- range list "tpu_chips" "tpu_chips_held" }}
  - record: node:{{ . }}:max
    expr: |
      max by ({{ $.node }}) (
        {{ include "withNode" (printf "last_over_time(%s[$max_age])" .) }}
      )
      {{ $.addPool }}
  {{- end }}

  # `workload` is the JobSet, or else the pod or the Slurm job. Host metrics name a job only when it has the
  # whole host, so all chips have the same labels, and the newest sample of one chip tells which are current.
  # An idle node's JobSet is only a memory, so it is dropped where the values name no pod.
  # `workload_job` is the pod's Job, if that is in no JobSet. Agents of 0.2 do not name it.
  # Its series stands in for that chip's, and is made a little older so that it loses on a shared host.
  - record: {{ $tensorcore }}
    expr: |
      max by ({{ $pool }}, node, {{ $workload }}) (
        label_replace(label_replace(label_replace(label_replace(
          topk by ({{ .node }}) (1, {{ include "withNode" (printf `(
            label_replace(timestamp(tpu_workload_info{workload_kind="Job"}) - 0.001, "workload_job", "$1", "workload_name", "(.+)")
            or on (%s, %s) timestamp(tpu_tensorcore_utilization_ratio{chip="0"})
          ) > time() - $max_age_seconds` .target .job) }}) ^ 0
          * on ({{ .target }}, {{ .job }}) group_left ()
          avg by ({{ .target }}, {{ .job }}) (last_over_time(tpu_tensorcore_utilization_ratio[$max_age]))
          * on ({{ .node }}) group_left (node_pool, workload_jobset)
          topk by ({{ .node }}) (1, timestamp(node:tpuguard_context:info)) ^ 0,
          "workload_jobset", "", "workload_pod", ""), "workload", "slurm-$1", "slurm_job", "(.+)"),
          "workload", "$1", "workload_pod", "(.+)"), "workload", "$1", "workload_jobset", "(.+)")
      )

  - record: node_pool:tpu_nodes:count
    expr: count by ({{ $pool }}) ({{ $chips }})

  - record: node_pool:tpu_chips:sum
    expr: sum by ({{ $pool }}) ({{ $chips }})

  - record: node_pool:tpu_chips_held:sum
    expr: sum by ({{ $pool }}) ({{ printf .onePerNode "node:tpu_chips_held:max" }})

  - record: node_pool:tpu_tensorcore_utilization_ratio:avg
    expr: avg by ({{ $pool }}) ({{ printf .onePerNode $tensorcore }})

  # The two below keep the pool, so that the dashboard can filter by it and still weigh each host alike.
  - record: workload:tpu_tensorcore_utilization_ratio:sum
    expr: sum by ({{ $pool }}, {{ $workload }}) ({{ $named }})

  - record: workload:tpu_nodes:count
    expr: count by ({{ $pool }}, {{ $workload }}) ({{ $named }})

  # A slow host can be the least busy of its job, or the busiest while the others wait for it.
  {{- $peers := print .cluster ", workload_namespace, workload_jobset, workload_job, slurm_job" }}
  {{- $smoothed := printf "(avg_over_time(%s[5m]) and %s)" $tensorcore (printf .onePerNode $tensorcore) }}
  {{- $median := "workload:tpu_tensorcore_utilization_ratio:median5m" }}
  - record: {{ $median }}
    expr: |
      quantile by ({{ $peers }}) (0.5, {{ $smoothed }})
      and on ({{ $peers }}) (
        last_over_time(workload:tpu_nodes:count{workload_jobset!=""}[$last_round])
        or last_over_time(workload:tpu_nodes:count{slurm_job!=""}[$last_round])
        or sum by ({{ $peers }}) (last_over_time(workload:tpu_nodes:count{workload_job!=""}[$last_round])) > 1
      )

  - record: node:tpu_tensorcore_utilization_vs_jobset:bottom3
    expr: |
      bottomk by ({{ $peers }}) (3, {{ $smoothed }})
      / on ({{ $peers }}) group_left () (last_over_time({{ $median }}[$last_round]) > 0)

  # Hosts that wait may show exactly 0, so here anything under 1% counts as 1%.
  - record: node:tpu_tensorcore_utilization_vs_jobset:top3
    expr: |
      clamp_min(topk by ({{ $peers }}) (3, {{ $smoothed }}), 0.01)
      / on ({{ $peers }}) group_left () clamp_min(last_over_time({{ $median }}[$last_round]), 0.01)
