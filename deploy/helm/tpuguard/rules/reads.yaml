# Read outcomes by pool, for the fleet dashboard. It reads 7 series a node and no rule in fleet.yaml needs it, so it
# has a group of its own, which runs beside that one.
rules:
  - record: node_pool:tpuguard_reads:rate5m
    expr: |
      sum by ({{ .cluster }}, node_pool, outcome) (
        {{ include "withNode" `rate(tpuguard_reads_total[5m]) > 0` }}
        {{ .addPool }}
      )
