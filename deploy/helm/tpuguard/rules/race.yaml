# The race between metric reads and device resets: its causes and its effects.
perNode: true
rules:
  - alert: VbarAgentCrashed
    severity: critical
    next: [jobset, status]
    summary: vbar_control_agent crashed, so a slice may fail to initialise.
    description: vbar_control_agent on <node> ended, and not by an orderly stop of its pod or node.
    evenIfUnknown: true
    expr: |
      sum by ({{ .node }}) (
        {{ include "withNode" (printf `increase(tpuguard_vbar_agent_crashes_total[%s]) > 0` .alerts.VbarAgentCrashed.window) }}
      )

  - alert: VbarAgentMemoryHigh
    severity: warning
    next: [headroom]
    summary: vbar_control_agent is near its memory limit.
    description: >-
      vbar_control_agent on <node> is near its memory limit, and is killed if it gets there.
      `tpuguard headroom` raises the limit with no restart. It changes a pod that Google manages.
    expr: |
      max by ({{ .node }}) (
        {{ include "withNode" (print `last_over_time(tpuguard_vbar_agent_memory_anonymous_bytes[$max_age])
          / (tpuguard_vbar_agent_memory_limit_bytes > 0) > ` .alerts.VbarAgentMemoryHigh.ratio) }}
      )

  {{- $window := .alerts.ChecksumError.window }}
  - alert: ChecksumError
    severity: warning
    summary: A metrics read returned corrupt data.
    description: A read on <node>, by tpuguard or the device plugin, failed its checksum.
    expr: |
      round(sum by ({{ .node }}) (
        {{ include "withNode" (printf `increase(tpuguard_reads_total{outcome="checksum"}[%s]) > 0` $window) }}
        or
        {{ include "withNode" (printf `increase(tpuguard_plugin_checksum_errors_total[%s]) > 0` $window) }}
      )) >= {{ .alerts.ChecksumError.count }}
