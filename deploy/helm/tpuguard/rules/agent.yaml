# tpuguard itself is absent, cannot see, or is in a job's way.
{{- $agents := include "withNode" `last_over_time(tpuguard_build_info[$max_age])` }}
{{- $tpuNodes := `last_over_time(kube_node_status_allocatable{resource="google_com_tpu"}[$max_age]) > 0` }}
{{- $sensorDown := `last_over_time(tpuguard_sensor_up[$max_age]) == 0` }}
perNode: true
rules:
  # The agent decides, so that its log and this rule agree. Of two agents on a node, one must still read.
  - alert: MetricsHeld
    severity: warning
    summary: A job is running with no fresh metrics.
    description: A job is using chips on <node>, and tpuguard has no reading of them. tpuguard_hold says why.
    expr: |
      min by ({{ .node }}) (
        {{ include "withNode" `last_over_time(tpuguard_metrics_held[$max_age])` }}
      ) == 1

  - alert: SensorDown
    severity: warning
    next: [doctor]
    summary: tpuguard's sensor is not running, or is stuck.
    description: The sensor on <node> has stopped reporting, so there are no host metrics and no crash is noticed.
    evenIfUnknown: true
    expr: |
      group by ({{ .node }}) (
        {{ include "withNode" $sensorDown }}
      )

  # An agent without its sensor is blind too. That is left to SensorDown, unless SensorDown is off.
  {{- $explained := ternary (printf " unless on (%s) %s" .target $sensorDown) "" .alerts.SensorDown.enabled }}
  - alert: AgentBlind
    severity: warning
    next: [doctor]
    summary: tpuguard cannot see the chips or their holders.
    description: tpuguard on <node> is blind, so it makes no read.
    expr: |
      group by ({{ .node }}) (
        {{ include "withNode" (print `last_over_time(tpuguard_hold{reason="blind"}[$max_age]) == 1` $explained) }}
      )

  # Either a target that fails its scrapes, or a TPU node with no target. The second compares node names, so
  # it is left out where agents report and none bears a node's name. A preempted node is not ready.
  # protection.yaml reads it too. Its value is 2 for a node that kube-state-metrics lists, and otherwise 1.
  # With no agent, only that shows that kubectl is the next step.
  - record: node:tpuguard_missing:info
    expr: |
      1 + (max by ({{ .node }}) (
        {{ include "withNode" (printf `last_over_time(up{job=~".*tpuguard.*"}[$max_age]) == 0
          or last_over_time(up{job!~".*tpuguard.*"}[$max_age]) == 0 and on (%s)
          last_over_time(tpuguard_build_info{job!~".*tpuguard.*"}[1h])` .target) }}
        or
        {{ $tpuNodes }} unless on ({{ .cluster }}) (
          last_over_time(node_pool:tpu_nodes:count[$max_age]) unless on ({{ .cluster }}) (
            {{ $tpuNodes }} and on ({{ .node }}) last_over_time(node:tpuguard_context:info[$max_age])
          )
        )
      ) > bool 0)
      unless on ({{ .node }}) {{ $agents }}
      unless on ({{ .node }}) last_over_time(kube_node_status_condition{condition="Ready", status="true"}[$max_age]) == 0

  - alert: AgentMissing
    severity: warning
    next: [agentPod]
    summary: A TPU node has no tpuguard that answers.
    description: No tpuguard is being scraped on <node>, so its other alerts cannot fire.
    evenIfUnknown: true
    expr: max by ({{ .node }}) (last_over_time(node:tpuguard_missing:info[$last_round]))

  - alert: JobUsesGateway
    severity: warning
    summary: A TPU job called the gateway in place of the vBAR agent, and cannot start.
    description: A job on <node> has VBAR_CONTROL_SERVICE_URL set to tpuguard's gateway.
    expr: |
      sum by ({{ .node }}) (
        {{ include "withNode" (printf `increase(tpuguard_gateway_requests_total{outcome="job_method"}[%s]) > 0` .alerts.JobUsesGateway.window) }}
      )
