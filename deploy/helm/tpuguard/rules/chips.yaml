# The hardware, and whether it is put to use.
perNode: true
rules:
  - alert: ChipUnbound
    severity: warning
    next: [doctor]
    summary: A chip has lost its driver or has vanished.
    description: The device <pci_address> on <node> is unbound or missing.
    expr: |
      group by ({{ .node }}, pci_address) (
        {{ include "withNode" `last_over_time(tpu_device_state{state=~"unbound|missing"}[$max_age]) == 1` }}
      )

  # A chip may have vanished before the agent started. The agent compares with its Node's label, where there is
  # one, and this rule with the pool, whose nodes are all of one machine type.
  - alert: ChipMissing
    severity: warning
    next: [doctor]
    summary: A node has fewer chips than it should.
    description: tpuguard has seen fewer chips on <node> than its label says, or than on others of its pool.
    expr: |
      max by ({{ .node }}) (
        (last_over_time(node:tpu_chips:max{node_pool!=""}[$max_age]) > 0)
        < on ({{ .cluster }}, node_pool) group_left ()
        max by ({{ .cluster }}, node_pool) (last_over_time(node:tpu_chips:max[$max_age]))
      )
      or {{ printf .fromAgent "ChipMissing" }}

  - alert: NoChips
    severity: warning
    next: [doctor]
    summary: tpuguard finds no TPU on a node.
    description: <node> has no PCI device that tpuguard knows as a TPU.
    expr: |
      group by ({{ .node }}) (
        {{ include "withNode" `last_over_time(tpuguard_hold{reason="no_chips"}[$max_age]) == 1` }}
      )

  # These two look back, or a job that keeps restarting over the fault would keep resetting their wait.
  - alert: IciLinkUnhealthy
    severity: warning
    summary: A link between chips is unhealthy.
    description: The link <port> of chip <chip> on <node> is unhealthy.
    expr: |
      max by ({{ .node }}, chip, port) (
        {{ include "withNode" (print `last_over_time(tpu_ici_link_health_score[4m]) >= ` .alerts.IciLinkUnhealthy.score) }}
      )

  - alert: ChipThrottled
    severity: warning
    summary: A chip is throttled.
    description: Chip <chip> on <node> is throttled, and may be slowing its whole slice.
    expr: |
      max by ({{ .node }}, chip) (
        {{ include "withNode" (print `last_over_time(tpu_throttle_score[4m]) >= ` .alerts.ChipThrottled.score) }}
      )

  # Each job is judged alone. Host metrics name no job on a shared node, so there its duty cycle stands in.
  {{- $byJob := printf "max by (%s, %s)" .node .job }}
  - alert: ChipsHeldIdle
    severity: info
    summary: A job has chips open and does nothing with them.
    description: A job on <node> has chips open, and none of them is computing.
    expr: |
      min by ({{ .node }}) (
        {{ $byJob }} ({{ include "withNode" `last_over_time(tpu_tensorcore_utilization_ratio[$max_age])` }})
        or
        {{ $byJob }} ({{ include "withNode" `last_over_time(tpu_duty_cycle_ratio[$max_age])` }})
      ) < {{ .alerts.ChipsHeldIdle.ratio }}
      and on ({{ .node }}) {{ include "withNode" `last_over_time(tpu_chips_held[$max_age]) > 0` }}
      unless on ({{ .node }}) {{ include "withNode" `last_over_time(tpuguard_build_info{backend="fake"}[$max_age])` }}
