# Generated from the chart by tools/rules.sh. Change its values, not this file.
groups:
- interval: 30s
  name: tpuguard-agent
  rules:
  - alert: MetricsHeld
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: A job is using chips on {{ $labels.node }}, and tpuguard has no
        reading of them. tpuguard_hold says why.
      runbook_url: docs/runbook.md#metricsheld
      summary: A job is running with no fresh metrics.
    expr: |
      (
        min by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_metrics_held[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        ) == 1
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="MetricsHeld"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: warning
  - alert: SensorDown
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: The sensor on {{ $labels.node }} has stopped reporting, so there
        are no host metrics and no crash is noticed.
      runbook_url: docs/runbook.md#sensordown
      summary: tpuguard's sensor is not running, or is stuck.
    expr: |
      (
        group by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_sensor_up[75s]) == 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="SensorDown"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
      or on (project_id, location, cluster, node) (
        group by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_sensor_up[75s]) == 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - alert: AgentBlind
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: tpuguard on {{ $labels.node }} is blind, so it makes no read.
      runbook_url: docs/runbook.md#agentblind
      summary: tpuguard cannot see the chips or their holders.
    expr: |
      (
        group by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_hold{reason="blind"}[75s]) == 1 unless on (project_id, location, cluster, job, instance, pod) last_over_time(tpuguard_sensor_up[75s]) == 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="AgentBlind"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - expr: |
      1 + (max by (project_id, location, cluster, node) (
        label_replace(label_join(last_over_time(up{job=~".*tpuguard.*"}[75s]) == 0
          or last_over_time(up{job!~".*tpuguard.*"}[75s]) == 0 and on (project_id, location, cluster, job, instance, pod)
          last_over_time(tpuguard_build_info{job!~".*tpuguard.*"}[1h]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        or
        last_over_time(kube_node_status_allocatable{resource="google_com_tpu"}[75s]) > 0 unless on (project_id, location, cluster) (
          last_over_time(node_pool:tpu_nodes:count[75s]) unless on (project_id, location, cluster) (
            last_over_time(kube_node_status_allocatable{resource="google_com_tpu"}[75s]) > 0 and on (project_id, location, cluster, node) last_over_time(node:tpuguard_context:info[75s])
          )
        )
      ) > bool 0)
      unless on (project_id, location, cluster, node) label_replace(label_join(last_over_time(tpuguard_build_info[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      unless on (project_id, location, cluster, node) last_over_time(kube_node_status_condition{condition="Ready", status="true"}[75s]) == 0
    record: node:tpuguard_missing:info
  - alert: AgentMissing
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace (gt $value 1.0)
        }}kubectl get pods -A -o wide -l app.kubernetes.io/name=tpuguard --field-selector
        spec.nodeName={{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll
        `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: No tpuguard is being scraped on {{ $labels.node }}, so its other
        alerts cannot fire.
      runbook_url: docs/runbook.md#agentmissing
      summary: A TPU node has no tpuguard that answers.
    expr: |
      (
        max by (project_id, location, cluster, node) (last_over_time(node:tpuguard_missing:info[45s]))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="AgentMissing"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
      or on (project_id, location, cluster, node) (
        max by (project_id, location, cluster, node) (last_over_time(node:tpuguard_missing:info[45s]))
      )
    for: 15m
    labels:
      service: tpuguard
      severity: warning
  - alert: JobUsesGateway
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: A job on {{ $labels.node }} has VBAR_CONTROL_SERVICE_URL set to
        tpuguard's gateway.
      runbook_url: docs/runbook.md#jobusesgateway
      summary: A TPU job called the gateway in place of the vBAR agent, and cannot
        start.
    expr: |
      (
        sum by (project_id, location, cluster, node) (
          label_replace(label_join(increase(tpuguard_gateway_requests_total{outcome="job_method"}[15m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="JobUsesGateway"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-chip-time
  rules:
  - expr: |
      30 * sum without (node, target, instance, pod, job, namespace, container, service, endpoint) (
        label_replace(label_join((
          irate(last_over_time(tpu_chip_seconds_total[10m])[60s:30s] offset 1m) > 0
          unless on (project_id, location, cluster, job, instance, pod) tpuguard_hold{reason="duplicate_agent"} offset 1m == 1
        ), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
      )
    record: team:tpu_chip_seconds:increase
  - expr: |
      30 * sum by (project_id, location, cluster, node_pool, phase, workload_namespace, workload_kind, workload_name) (
        label_replace(label_join(irate(last_over_time(tpu_job_chip_seconds_total[10m])[60s:30s] offset 1m) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
      )
    record: job:tpu_chip_seconds:increase
  - expr: |
      30 * sum by (project_id, location, cluster, node_pool) (
        max by (project_id, location, cluster, node) (
          label_replace(label_join(irate(last_over_time(tpuguard_vbar_agent_crashes_total[10m])[60s:30s] offset 1m) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
        * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
      )
    record: node_pool:tpuguard_vbar_agent_crashes:increase
  - expr: |
      0 * (
        sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"busy"}[45s]))
        / sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~".+"}[45s])) >= 0.01
        or
        sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (sum_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"unknown"}[10m]))
        / sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (sum_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"unknown|starting|waiting|stalled"}[10m])) > 0.5
      )
      or max by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_starting_since:timestamp[10m])) > 0
      and sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"starting|waiting|stalled"}[45s]))
      or time() + 0 * sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"starting"}[45s]))
      unless sum by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"waiting|stalled"}[45s]))
    record: job:tpu_starting_since:timestamp
  - alert: JobNeverBusy
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        and $labels.workload_namespace $labels.workload_job }}kubectl tpuguard slice
        --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]` `?`
        | reReplaceAll `[^\w.-]` `\$0` }} job/{{ $labels.workload_job | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{
        end }}'
      description: The {{ $labels.workload_kind }} job {{ $labels.workload_name }}
        has done no work since it started. Its chips are being wasted.
      runbook_url: docs/runbook.md#jobneverbusy
      summary: A batch job has had its chips for a long time, and has not begun to
        compute.
    expr: |
      max without (named) (label_replace(label_replace(label_replace(label_join(
        time() - (max by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_starting_since:timestamp[45s])) > 0)
        >= 3600
        or
        time() - (max by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (last_over_time(job:tpu_starting_since:timestamp[10m])) > 0)
        and on (project_id, location, cluster, workload_namespace, workload_kind, workload_name) last_over_time(ALERTS{service="tpuguard", alertname="JobNeverBusy"}[75s]),
        "named", "/", "workload_kind", "workload_name"), "workload_jobset", "$1", "named", "JobSet/(.+)"),
        "workload_job", "$1", "named", "Job/(.+)"), "slurm_job", "$1", "named", "Slurm/(.+)"))
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-chips
  rules:
  - alert: ChipUnbound
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: The device {{ $labels.pci_address }} on {{ $labels.node }} is unbound
        or missing.
      runbook_url: docs/runbook.md#chipunbound
      summary: A chip has lost its driver or has vanished.
    expr: |
      (
        group by (project_id, location, cluster, node, pci_address) (
          label_replace(label_join(last_over_time(tpu_device_state{state=~"unbound|missing"}[75s]) == 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="ChipUnbound"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - alert: ChipMissing
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: tpuguard has seen fewer chips on {{ $labels.node }} than its label
        says, or than on others of its pool.
      runbook_url: docs/runbook.md#chipmissing
      summary: A node has fewer chips than it should.
    expr: |
      (
        max by (project_id, location, cluster, node) (
          (last_over_time(node:tpu_chips:max{node_pool!=""}[75s]) > 0)
          < on (project_id, location, cluster, node_pool) group_left ()
          max by (project_id, location, cluster, node_pool) (last_over_time(node:tpu_chips:max[75s]))
        )
        or group by (project_id, location, cluster, node) (label_replace(label_join(last_over_time(tpuguard_alert{alert="ChipMissing"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="ChipMissing"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - alert: NoChips
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: '{{ $labels.node }} has no PCI device that tpuguard knows as a
        TPU.'
      runbook_url: docs/runbook.md#nochips
      summary: tpuguard finds no TPU on a node.
    expr: |
      (
        group by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_hold{reason="no_chips"}[75s]) == 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="NoChips"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - alert: IciLinkUnhealthy
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: The link {{ $labels.port }} of chip {{ $labels.chip }} on {{ $labels.node
        }} is unhealthy.
      runbook_url: docs/runbook.md#icilinkunhealthy
      summary: A link between chips is unhealthy.
    expr: |
      (
        max by (project_id, location, cluster, node, chip, port) (
          label_replace(label_join(last_over_time(tpu_ici_link_health_score[4m]) >= 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="IciLinkUnhealthy"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
  - alert: ChipThrottled
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: Chip {{ $labels.chip }} on {{ $labels.node }} is throttled, and
        may be slowing its whole slice.
      runbook_url: docs/runbook.md#chipthrottled
      summary: A chip is throttled.
    expr: |
      (
        max by (project_id, location, cluster, node, chip) (
          label_replace(label_join(last_over_time(tpu_throttle_score[4m]) >= 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="ChipThrottled"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 15m
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-collectors
  rules:
  - expr: |
      max by (project_id, location, cluster, node, kind) (
        label_replace(label_join(last_over_time(tpu_foreign_collectors[75s]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      )
    record: node:tpu_foreign_collectors:max
  - alert: UnguardedCollector
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: A collector of the kind {{ $labels.kind }} runs on {{ $labels.node
        }}. The agent's log names its process and pod.
      runbook_url: docs/runbook.md#unguardedcollector
      summary: A program may be reading vBAR without the gateway.
    expr: |
      (
        max by (project_id, location, cluster, node, kind) (last_over_time(node:tpu_foreign_collectors:max[45s]))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="UnguardedCollector"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 10m
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-context
  rules:
  - expr: |
      topk by (project_id, location, cluster, node) (1, group by (project_id, location, cluster, node, node_pool) (
        label_replace(label_join(last_over_time(tpu_node_info{node_pool!=""}[10m]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        or on (project_id, location, cluster, node)
        label_replace(label_join(last_over_time(tpu_node_info{node_pool=""}[10m]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      ))
      * on (project_id, location, cluster, node) group_left (workload_namespace, workload_jobset)
      group by (project_id, location, cluster, node, workload_namespace, workload_jobset) (topk by (project_id, location, cluster, node) (1,
        count_values by (project_id, location, cluster, node) ("scraped_at", label_replace(label_join(max by (project_id, location, cluster, node, instance, workload_namespace, workload_jobset) (
          timestamp(tpu_workload_info) > time() - 75
        ), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")) > 1
        or on (project_id, location, cluster, node)
        label_replace(label_join(max by (project_id, location, cluster, node, instance, workload_namespace, workload_jobset) (
          timestamp(tpu_workload_info) > time() - 75
        ), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        or on (project_id, location, cluster, node)
        timestamp(node:tpuguard_context:info) and on (project_id, location, cluster, node)
        label_replace(label_join(last_over_time(tpu_workload_info[5m]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        or on (project_id, location, cluster, node)
        label_replace(label_join(last_over_time(tpu_node_info[10m]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      ))
    record: node:tpuguard_context:info
- interval: 30s
  name: tpuguard-fleet
  rules:
  - expr: |
      max by (project_id, location, cluster, node) (
        label_replace(label_join(last_over_time(tpu_chips[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      )
      * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
    record: node:tpu_chips:max
  - expr: |
      max by (project_id, location, cluster, node) (
        label_replace(label_join(last_over_time(tpu_chips_held[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      )
      * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
    record: node:tpu_chips_held:max
  - expr: |
      max by (project_id, location, cluster, node_pool, node, workload_namespace, workload_jobset, workload_job, slurm_job, workload) (
        label_replace(label_replace(label_replace(label_replace(
          topk by (project_id, location, cluster, node) (1, label_replace(label_join((
            label_replace(timestamp(tpu_workload_info{workload_kind="Job"}) - 0.001, "workload_job", "$1", "workload_name", "(.+)")
            or on (project_id, location, cluster, job, instance, pod, workload_namespace, workload_pod, slurm_job) timestamp(tpu_tensorcore_utilization_ratio{chip="0"})
          ) > time() - 75, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")) ^ 0
          * on (project_id, location, cluster, job, instance, pod, workload_namespace, workload_pod, slurm_job) group_left ()
          avg by (project_id, location, cluster, job, instance, pod, workload_namespace, workload_pod, slurm_job) (last_over_time(tpu_tensorcore_utilization_ratio[75s]))
          * on (project_id, location, cluster, node) group_left (node_pool, workload_jobset)
          topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0,
          "workload_jobset", "", "workload_pod", ""), "workload", "slurm-$1", "slurm_job", "(.+)"),
          "workload", "$1", "workload_pod", "(.+)"), "workload", "$1", "workload_jobset", "(.+)")
      )
    record: node:tpu_tensorcore_utilization_ratio:avg
  - expr: count by (project_id, location, cluster, node_pool) (topk by (project_id,
      location, cluster, node) (1, last_over_time(node:tpu_chips:max[45s])))
    record: node_pool:tpu_nodes:count
  - expr: sum by (project_id, location, cluster, node_pool) (topk by (project_id,
      location, cluster, node) (1, last_over_time(node:tpu_chips:max[45s])))
    record: node_pool:tpu_chips:sum
  - expr: sum by (project_id, location, cluster, node_pool) (topk by (project_id,
      location, cluster, node) (1, last_over_time(node:tpu_chips_held:max[45s])))
    record: node_pool:tpu_chips_held:sum
  - expr: avg by (project_id, location, cluster, node_pool) (topk by (project_id,
      location, cluster, node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg[45s])))
    record: node_pool:tpu_tensorcore_utilization_ratio:avg
  - expr: sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset,
      workload_job, slurm_job, workload) (topk by (project_id, location, cluster,
      node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg{workload!=""}[45s])))
    record: workload:tpu_tensorcore_utilization_ratio:sum
  - expr: count by (project_id, location, cluster, node_pool, workload_namespace,
      workload_jobset, workload_job, slurm_job, workload) (topk by (project_id, location,
      cluster, node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg{workload!=""}[45s])))
    record: workload:tpu_nodes:count
  - expr: |
      quantile by (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) (0.5, (avg_over_time(node:tpu_tensorcore_utilization_ratio:avg[5m]) and topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg[45s]))))
      and on (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) (
        last_over_time(workload:tpu_nodes:count{workload_jobset!=""}[45s])
        or last_over_time(workload:tpu_nodes:count{slurm_job!=""}[45s])
        or sum by (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{workload_job!=""}[45s])) > 1
      )
    record: workload:tpu_tensorcore_utilization_ratio:median5m
  - expr: |
      bottomk by (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) (3, (avg_over_time(node:tpu_tensorcore_utilization_ratio:avg[5m]) and topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg[45s]))))
      / on (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) group_left () (last_over_time(workload:tpu_tensorcore_utilization_ratio:median5m[45s]) > 0)
    record: node:tpu_tensorcore_utilization_vs_jobset:bottom3
  - expr: |
      clamp_min(topk by (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) (3, (avg_over_time(node:tpu_tensorcore_utilization_ratio:avg[5m]) and topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_tensorcore_utilization_ratio:avg[45s])))), 0.01)
      / on (project_id, location, cluster, workload_namespace, workload_jobset, workload_job, slurm_job) group_left () clamp_min(last_over_time(workload:tpu_tensorcore_utilization_ratio:median5m[45s]), 0.01)
    record: node:tpu_tensorcore_utilization_vs_jobset:top3
- interval: 30s
  name: tpuguard-hosts
  rules:
  - alert: VbarAgentMissing
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        doctor {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: vbar_control_agent is not running on {{ $labels.node }}.
      runbook_url: docs/runbook.md#vbaragentmissing
      summary: A v6e host has no vbar_control_agent, so every job fails to start there.
    expr: |
      (
        group by (project_id, location, cluster, node) (label_replace(label_join(last_over_time(tpuguard_alert{alert="VbarAgentMissing"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="VbarAgentMissing"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: critical
  - alert: LeftoverHolder
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: The next job on {{ $labels.node }} will find its chips busy. The
        agent's log names the process.
      runbook_url: docs/runbook.md#leftoverholder
      summary: A process keeps chips open after its job has ended.
    expr: |
      (
        group by (project_id, location, cluster, node) (label_replace(label_join(last_over_time(tpuguard_alert{alert="LeftoverHolder"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="LeftoverHolder"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 2m
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-jobs
  rules:
  - alert: JobHung
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        and $labels.workload_namespace $labels.workload_pod }}kubectl tpuguard slice
        --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]` `?`
        | reReplaceAll `[^\w.-]` `\$0` }} pod/{{ $labels.workload_pod | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if or $labels.node_pool
        $labels.workload_namespace }}kubectl tpuguard status {{ $labels.node | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{
        end }}'
      description: A job on {{ $labels.node }} reports a hang. Hosts that only wait
        report it too. tpuguard slice finds the cause.
      runbook_url: docs/runbook.md#jobhung
      summary: A job's runtime reports a hang.
    expr: |
      (
        group by (project_id, location, cluster, node, workload_namespace, workload_pod, slurm_job) (
          label_replace(label_join(last_over_time(tpu_job_error{kind="hang"}[75s]) == 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="JobHung"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: warning
  - alert: SliceError
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        and $labels.workload_namespace $labels.workload_pod }}kubectl tpuguard slice
        --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]` `?`
        | reReplaceAll `[^\w.-]` `\$0` }} pod/{{ $labels.workload_pod | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if or $labels.node_pool
        $labels.workload_namespace }}kubectl tpuguard status {{ $labels.node | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{
        end }}'
      description: A job on {{ $labels.node }} reports an error of its slice. The
        agent's log has the text.
      runbook_url: docs/runbook.md#sliceerror
      summary: A job's runtime reports an error of its slice.
    expr: |
      (
        group by (project_id, location, cluster, node, workload_namespace, workload_pod, slurm_job) (
          label_replace(label_join(last_over_time(tpu_job_error{kind="slice_error"}[75s]) == 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="SliceError"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: warning
  - alert: JobStopped
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard status
        {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: A job's process on {{ $labels.node }} is not running, so its slice
        waits. The agent's log names it.
      runbook_url: docs/runbook.md#jobstopped
      summary: A process that has chips open is stopped, or stuck in the kernel.
    expr: |
      (
        group by (project_id, location, cluster, node) (label_replace(label_join(last_over_time(tpuguard_alert{alert="JobStopped"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"))
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="JobStopped"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 2m
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-protection
  rules:
  - expr: |
      group by (project_id, location, cluster, node, gap) (
        label_replace(last_over_time(node:tpuguard_missing:info[75s]), "gap", "agent_missing", "", "")
        or label_replace(last_over_time(node:tpuguard_hold:info{reason=~"blind|no_chips|no_exporter"}[75s]), "gap", "blind", "", "")
        or label_replace(last_over_time(node:tpuguard_hold:info{reason="paused"}[75s]), "gap", "paused", "", "")
        or label_replace(label_replace(label_join(last_over_time(tpuguard_build_info{mode="observe-only"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"), "gap", "observe_only", "", "")
        or label_replace(last_over_time(node:tpu_foreign_collectors:max[75s]), "gap", "unguarded_collector", "", "")
      )
      * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
      or on (project_id, location, cluster, node, gap)
      group by (project_id, location, cluster, node, gap) (
        label_replace(last_over_time(node:tpuguard_missing:info[75s]), "gap", "agent_missing", "", "")
        or label_replace(last_over_time(node:tpuguard_hold:info{reason=~"blind|no_chips|no_exporter"}[75s]), "gap", "blind", "", "")
        or label_replace(last_over_time(node:tpuguard_hold:info{reason="paused"}[75s]), "gap", "paused", "", "")
        or label_replace(label_replace(label_join(last_over_time(tpuguard_build_info{mode="observe-only"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?"), "gap", "observe_only", "", "")
        or label_replace(last_over_time(node:tpu_foreign_collectors:max[75s]), "gap", "unguarded_collector", "", "")
      )
    record: node:tpuguard_gap:info
  - expr: |
      count by (project_id, location, cluster, node_pool) (
        topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_chips:max[75s]))
        unless on (project_id, location, cluster, node) last_over_time(node:tpuguard_gap:info[45s])
      )
    record: node_pool:tpuguard_protected_nodes:count
  - expr: |
      count by (project_id, location, cluster, node_pool, kind, workload_namespace, workload_kind, workload_name) (
        (
          group by (project_id, location, cluster, node, kind, workload_namespace, workload_kind, workload_name) (
            label_replace(label_join(last_over_time(tpu_collector_info{guarded_by="none"}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
          )
          or on (project_id, location, cluster, node, kind) last_over_time(node:tpu_foreign_collectors:max[75s])
        )
        * on (project_id, location, cluster, node) group_left (node_pool)
        topk by (project_id, location, cluster, node) (1, last_over_time(node:tpuguard_gap:info{gap="unguarded_collector"}[45s]))
      )
    record: job:tpu_unguarded_collectors:count
  - expr: |
      min by (project_id, location, cluster, workload_namespace, workload_kind, workload_name) (
        min by (project_id, location, cluster, job, instance, pod, workload_namespace, workload_pod, slurm_job) (last_over_time(tpu_job_announces_close[75s]))
        * on (project_id, location, cluster, job, instance, pod, workload_namespace, workload_pod, slurm_job) group_right () last_over_time(tpu_workload_info{workload_name!=""}[75s])
      )
    record: job:tpu_announces_close:min
- interval: 30s
  name: tpuguard-quota
  rules:
  - expr: |
      label_replace(label_replace(label_replace(
        topk by (project_id, location, cluster, node) (1, group by (project_id, location, cluster, node, generation, zone, capacity_type) (
          label_replace(label_join(last_over_time(tpu_node_info{generation!="", zone!="", capacity_type!=""}[10m]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
          or on (project_id, location, cluster, node)
          label_replace(label_join(
            last_over_time(tpu_node_info{generation=""}[75s]) or last_over_time(tpu_node_info{zone=""}[75s])
            or last_over_time(tpu_node_info{capacity_type=""}[75s]), "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )),
        "generation", "unknown", "generation", ""), "zone", "unknown", "zone", ""),
        "capacity_type", "unknown", "capacity_type", "")
    record: node:tpu_placement:info
  - expr: |
      sum by (project_id, location, cluster, node_pool, generation, zone, capacity_type) (
        topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_chips:max[75s]))
        * on (project_id, location, cluster, node) group_left (generation, zone, capacity_type)
        topk by (project_id, location, cluster, node) (1, timestamp(node:tpu_placement:info)) ^ 0
      )
    record: placement:tpu_chips:sum
  - expr: |-
      2 * last_over_time(placement:tpu_chips:sum{generation=~"v2|v3|v4|v5p|7x"}[45s])
        or last_over_time(placement:tpu_chips:sum{generation=~"v5e|v6e"}[45s])
    record: placement:tpu_cores:sum
  - expr: |
      sum by (project_id, location, cluster, node_pool, generation, zone, capacity_type) (
        topk by (project_id, location, cluster, node) (1, last_over_time(node:tpu_chips_held:max[75s]))
        * on (project_id, location, cluster, node) group_left (generation, zone, capacity_type)
        topk by (project_id, location, cluster, node) (1, timestamp(node:tpu_placement:info)) ^ 0
      )
    record: placement:tpu_chips_held:sum
  - expr: |-
      2 * last_over_time(placement:tpu_chips_held:sum{generation=~"v2|v3|v4|v5p|7x"}[45s])
        or last_over_time(placement:tpu_chips_held:sum{generation=~"v5e|v6e"}[45s])
    record: placement:tpu_cores_held:sum
- interval: 30s
  name: tpuguard-race
  rules:
  - alert: VbarAgentCrashed
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard status
        {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: vbar_control_agent on {{ $labels.node }} ended, and not by an orderly
        stop of its pod or node.
      runbook_url: docs/runbook.md#vbaragentcrashed
      summary: vbar_control_agent crashed, so a slice may fail to initialise.
    expr: |
      (
        sum by (project_id, location, cluster, node) (
          label_replace(label_join(increase(tpuguard_vbar_agent_crashes_total[15m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="VbarAgentCrashed"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
      or on (project_id, location, cluster, node) (
        sum by (project_id, location, cluster, node) (
          label_replace(label_join(increase(tpuguard_vbar_agent_crashes_total[15m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
    labels:
      service: tpuguard
      severity: critical
  - alert: VbarAgentMemoryHigh
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        headroom --node {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll
        `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: vbar_control_agent on {{ $labels.node }} is near its memory limit,
        and is killed if it gets there. `tpuguard headroom` raises the limit with
        no restart. It changes a pod that Google manages.
      runbook_url: docs/runbook.md#vbaragentmemoryhigh
      summary: vbar_control_agent is near its memory limit.
    expr: |
      (
        max by (project_id, location, cluster, node) (
          label_replace(label_join(last_over_time(tpuguard_vbar_agent_memory_anonymous_bytes[75s])
            / (tpuguard_vbar_agent_memory_limit_bytes > 0) > 0.9, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="VbarAgentMemoryHigh"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    for: 2m
    labels:
      service: tpuguard
      severity: warning
  - alert: ChecksumError
    annotations:
      command: '{{ if or $labels.node_pool $labels.workload_namespace }}kubectl tpuguard
        status {{ $labels.node | reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]`
        `\$0` }}{{ else }}tpuguard status{{ end }}'
      description: A read on {{ $labels.node }}, by tpuguard or the device plugin,
        failed its checksum.
      runbook_url: docs/runbook.md#checksumerror
      summary: A metrics read returned corrupt data.
    expr: |
      (
        round(sum by (project_id, location, cluster, node) (
          label_replace(label_join(increase(tpuguard_reads_total{outcome="checksum"}[15m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
          or
          label_replace(label_join(increase(tpuguard_plugin_checksum_errors_total[15m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        )) >= 1
      )
      % on (project_id, location, cluster, node) group_left (node_pool, workload_namespace, workload_jobset)
      topk by (project_id, location, cluster, node) (1,
        timestamp(ALERTS{service="tpuguard", alertname="ChecksumError"}) > time() - 75
        or on (project_id, location, cluster, node) timestamp(node:tpuguard_context:info)
      )
    labels:
      service: tpuguard
      severity: warning
- interval: 30s
  name: tpuguard-reads
  rules:
  - expr: |
      group by (project_id, location, cluster, node, reason) (
        label_replace(label_join(last_over_time(tpuguard_hold[75s]) == 1, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      )
      * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
    record: node:tpuguard_hold:info
  - expr: |
      count by (project_id, location, cluster, node_pool, reason) (
        topk by (project_id, location, cluster, node, reason) (1, last_over_time(node:tpuguard_hold:info[45s]))
      )
    record: node_pool:tpuguard_hold:count
  - expr: |
      sum by (project_id, location, cluster, node_pool, outcome) (
        label_replace(label_join(rate(tpuguard_reads_total[5m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
        * on (project_id, location, cluster, node) group_left (node_pool) topk by (project_id, location, cluster, node) (1, timestamp(node:tpuguard_context:info)) ^ 0
      )
    record: node_pool:tpuguard_reads:rate5m
- interval: 30s
  name: tpuguard-slices
  rules:
  - alert: SliceStalled
    annotations:
      command: '{{ if and $labels.workload_namespace $labels.workload_jobset }}kubectl
        tpuguard slice --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]`
        `?` | reReplaceAll `[^\w.-]` `\$0` }} jobset/{{ $labels.workload_jobset |
        reReplaceAll `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else if
        and $labels.workload_namespace $labels.workload_job }}kubectl tpuguard slice
        --namespace {{ $labels.workload_namespace | reReplaceAll `[[:cntrl:]]` `?`
        | reReplaceAll `[^\w.-]` `\$0` }} job/{{ $labels.workload_job | reReplaceAll
        `[[:cntrl:]]` `?` | reReplaceAll `[^\w.-]` `\$0` }}{{ else }}tpuguard status{{
        end }}'
      description: The job {{ $labels.workload }} computes nothing, and has not ended.
        tpuguard slice finds the host that it waits for.
      runbook_url: docs/runbook.md#slicestalled
      summary: A slice that was busy has gone idle, and its chips are still in use.
    expr: |
      label_replace(label_replace(label_replace(
        sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_tensorcore_utilization_ratio:sum[75s])) / (sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{workload_jobset!=""}[75s]))
          or sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{slurm_job!=""}[75s]))
          or sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{workload_job!=""}[75s]))) < 0.01,
        "workload", "slurm-$1", "slurm_job", "(.+)"), "workload", "$1", "workload_job", "(.+)"),
        "workload", "$1", "workload_jobset", "(.+)")
      and on (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (
        sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (quantile_over_time(0.5, workload:tpu_tensorcore_utilization_ratio:sum[10m]) and last_over_time(workload:tpu_tensorcore_utilization_ratio:sum[75s] offset 9m))
        / (sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{workload_jobset!=""}[75s]))
          or sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{slurm_job!=""}[75s]))
          or sum by (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (last_over_time(workload:tpu_nodes:count{workload_job!=""}[75s])) > 1) >= 2 * 0.01
        or last_over_time(ALERTS{service="tpuguard", alertname="SliceStalled"}[5m])
      )
      and on (project_id, location, cluster, node_pool, workload_namespace, workload_jobset, workload_job, slurm_job) (
        last_over_time(node:tpu_tensorcore_utilization_ratio:avg[75s])
        and on (project_id, location, cluster, node) min_over_time(node:tpu_chips_held:max[10m]) > 0
        unless on (project_id, location, cluster, node)
        label_replace(label_join(increase(tpuguard_hold_seconds_total{reason="settling"}[10m]) > 0, "target", ";", "node", "instance"), "node", "$1", "target", ";(.+?)(?::[^:]+)?")
      )
    for: 15m
    labels:
      service: tpuguard
      severity: warning
