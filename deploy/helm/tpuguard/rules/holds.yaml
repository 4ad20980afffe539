# Why nodes are not read, for the fleet dashboard, and the reasons that are faults.
{{- $hold := printf `group by (%s) (last_over_time(node:tpuguard_hold:info{reason="%%s"}[$last_round]))` .node }}
{{- $sensorDown := "last_over_time(node:tpuguard_sensor_down:info[$last_round])" }}
perNode: true
rules:
  - record: node:tpuguard_hold:info
    expr: |
      group by ({{ .node }}, reason) (
        {{ include "withNode" `last_over_time(tpuguard_hold[$max_age]) == 1` }}
      )
      {{ .addPool }}

  - record: node_pool:tpuguard_hold:count
    expr: |
      count by ({{ .cluster }}, node_pool, reason) (
        topk by ({{ .node }}, reason) (1, last_over_time(node:tpuguard_hold:info[$last_round]))
      )

  {{- if .alerts.SensorDown.enabled }}
  - record: node:tpuguard_sensor_down:info
    expr: |
      group by ({{ .node }}) (
        {{ include "withNode" `last_over_time(tpuguard_sensor_up[$max_age]) == 0` }}
      )
  {{- end }}

  - alert: SensorDown
    severity: warning
    next: [doctor]
    summary: tpuguard's sensor is not running, or is stuck.
    description: The sensor on <node> has stopped reporting, so there are no host metrics and no crash is noticed.
    evenIfUnknown: true
    expr: group by ({{ .node }}) ({{ $sensorDown }})

  # An agent without its sensor is blind too. That is left to SensorDown, unless SensorDown is off.
  - alert: AgentBlind
    severity: warning
    next: [doctor]
    summary: tpuguard cannot see the chips or their holders.
    description: tpuguard on <node> is blind, so it makes no read.
    expr: |
      {{ printf $hold "blind" }}
      {{- if .alerts.SensorDown.enabled }}
      unless on ({{ .node }}) {{ $sensorDown }}
      {{- end }}

  - alert: NoChips
    severity: warning
    next: [doctor]
    summary: tpuguard finds no TPU on a node.
    description: <node> has no PCI device that tpuguard knows as a TPU.
    expr: {{ printf $hold "no_chips" | quote }}
