# Where each node is and what runs on it, for the other rules to join.
{{- $jobsets := include "withNode" (printf `max by (%s, instance, workload_namespace, workload_jobset) (
          timestamp(tpu_workload_info) > time() - $max_age_seconds
        )` .node) }}
rules:
  # Exactly one series a node, whatever overlaps, so that no join is many-to-many. It looks back because a
  # fault can end the job, or the agent, before the rule that reports it is evaluated.
  #
  # The namespace and JobSet are those of the newest scrape. If its jobs differ in either, the node has neither.
  # A node with no job keeps, for 5 minutes, what this rule last said of it.
  - record: node:tpuguard_context:info
    expr: |
      topk by ({{ .node }}) (1, group by ({{ .node }}, node_pool) (
        {{ include "withNode" `last_over_time(tpu_node_info{node_pool!=""}[10m])` }}
        or on ({{ .node }})
        {{ include "withNode" `last_over_time(tpu_node_info{node_pool=""}[10m])` }}
      ))
      * on ({{ .node }}) group_left (workload_namespace, workload_jobset)
      group by ({{ .node }}, workload_namespace, workload_jobset) (topk by ({{ .node }}) (1,
        count_values by ({{ .node }}) ("scraped_at", {{ $jobsets }}) > 1
        or on ({{ .node }})
        {{ $jobsets }}
        or on ({{ .node }})
        timestamp(node:tpuguard_context:info) and on ({{ .node }})
        {{ include "withNode" `last_over_time(tpu_workload_info[5m])` }}
        or on ({{ .node }})
        {{ include "withNode" `last_over_time(tpu_node_info[10m])` }}
      ))
