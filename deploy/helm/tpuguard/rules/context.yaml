# Where each node is and what runs on it, for the other rules to join.
rules:
  # Exactly one series a node, whatever overlaps, so that no join is many-to-many. It looks back because a
  # fault can end the job, or the agent, before the rule that reports it is evaluated.
  - record: node:tpuguard_context:info
    expr: |
      topk by ({{ .node }}) (1, group by ({{ .node }}, node_pool) (
        {{ include "withNode" `last_over_time(tpu_node_info{node_pool!=""}[10m])` }}
        or on ({{ .node }})
        {{ include "withNode" `tpu_node_info` }}
      ))
      * on ({{ .node }}) group_left (workload_jobset)
      topk by ({{ .node }}) (1, group by ({{ .node }}, workload_jobset) (
        {{ include "withNode" `tpu_workload_info` }}
        or on ({{ .node }})
        {{ include "withNode" `last_over_time(tpu_workload_info[5m])` }}
        or on ({{ .node }})
        {{ include "withNode" `last_over_time(tpu_node_info[10m])` }}
      ))
