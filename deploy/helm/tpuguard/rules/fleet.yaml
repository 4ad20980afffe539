# What the fleet dashboard reads. Each node is first reduced to one series, since an agent and its successor
# can both have series for a few minutes.
{{- $pool := print .cluster ", node_pool" }}
{{- $workload := "workload_namespace, workload_jobset, workload" }}
{{- $addPool := printf "* on (%[1]s) group_left (node_pool) topk by (%[1]s) (1, node:tpuguard_context:info)" .node }}
rules:
  - record: node:tpu_chips:max
    expr: |
      max by ({{ .node }}) (
        {{ include "withNode" `tpu_chips` }}
      )
      {{ $addPool }}

  # A chip can be two devices, so this scales the share of devices that are held.
  - record: node:tpu_chips_held:max
    expr: |
      node:tpu_chips:max * on ({{ .node }}) group_left () max by ({{ .node }}) (
        {{ include "withNode" `count without (pci_address, state) (tpu_device_state{state="held"})
          / count without (pci_address, state) (tpu_device_state)` }}
      )
      or 0 * node:tpu_chips:max

  # `workload` is the JobSet, or else the pod. A node that pods share has none: whose chip is whose is unknown.
  # So every chip has the same owner, and one of them is enough to name it.
  - record: node:tpu_tensorcore_utilization_ratio:avg
    expr: |
      avg by ({{ .node }}) (
        {{ include "withNode" `avg without (chip, core) (tpu_tensorcore_utilization_ratio)` }}
      )
      {{ $addPool }}
      * on ({{ .node }}) group_left ({{ $workload }})
      topk by ({{ .node }}) (1,
        label_replace(label_replace(
          {{ include "withNode" (printf `tpu_workload_info
            and on (%s, instance, workload_namespace, workload_pod) tpu_tensorcore_utilization_ratio{chip="0"}` .node) }},
          "workload", "$1", "workload_pod", "(.+)"), "workload", "$1", "workload_jobset", "(.+)")
        or on ({{ .node }}) group by ({{ .node }}) (node:tpuguard_context:info)
      )

  - record: node_pool:tpu_nodes:count
    expr: count by ({{ $pool }}) (node:tpu_chips:max)

  - record: node_pool:tpu_chips:sum
    expr: sum by ({{ $pool }}) (node:tpu_chips:max)

  - record: node_pool:tpu_chips_held:sum
    expr: sum by ({{ $pool }}) (node:tpu_chips_held:max)

  - record: node_pool:tpu_tensorcore_utilization_ratio:avg
    expr: avg by ({{ $pool }}) (node:tpu_tensorcore_utilization_ratio:avg)

  # The two below keep the pool, so that the dashboard can filter by it and still weigh each host alike.
  - record: workload:tpu_tensorcore_utilization_ratio:sum
    expr: |
      sum by ({{ $pool }}, workload_namespace, workload) (
        node:tpu_tensorcore_utilization_ratio:avg{workload!=""}
      )

  - record: workload:tpu_nodes:count
    expr: |
      count by ({{ $pool }}, workload_namespace, workload) (
        node:tpu_tensorcore_utilization_ratio:avg{workload!=""}
      )

  {{- $jobset := print .cluster ", workload_namespace, workload_jobset" }}
  {{- $hosts := `node:tpu_tensorcore_utilization_ratio:avg{workload_jobset!=""}` }}
  {{- $smoothed := printf "(avg_over_time(%[1]s[5m]) and %[1]s)" $hosts }}
  - record: node:tpu_tensorcore_utilization_vs_jobset:bottom3
    expr: |
      bottomk by ({{ $jobset }}) (3,
        {{ $smoothed }}
        / on ({{ $jobset }}) group_left ()
        (quantile by ({{ $jobset }}) (0.5, {{ $smoothed }}) > 0)
      )
