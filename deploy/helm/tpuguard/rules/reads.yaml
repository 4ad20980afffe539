# Holds and read outcomes by pool, for the fleet dashboard. They read 23 series a node and no rule in fleet.yaml
# needs them, so they have a group of their own, which runs beside that one.
{{- $pool := print .cluster ", node_pool" }}
rules:
  - record: node:tpuguard_hold:info
    expr: |
      group by ({{ .node }}, reason) (
        {{ include "withNode" `last_over_time(tpuguard_hold[$max_age]) == 1` }}
      )
      {{ .addPool }}

  - record: node_pool:tpuguard_hold:count
    expr: |
      count by ({{ $pool }}, reason) (
        topk by ({{ .node }}, reason) (1, last_over_time(node:tpuguard_hold:info[$last_round]))
      )

  - record: node_pool:tpuguard_reads:rate5m
    expr: |
      sum by ({{ $pool }}, outcome) (
        {{ include "withNode" `rate(tpuguard_reads_total[5m]) > 0` }}
        {{ .addPool }}
      )
