# Faults that show only across a job's hosts. A slice is the hosts of one JobSet, Job or Slurm job in one pool.
{{- $slice := print .cluster ", node_pool, workload_namespace, workload_jobset, workload_job, slurm_job" }}
{{- $sum := "workload:tpu_tensorcore_utilization_ratio:sum" }}
{{- $hosts := printf `sum by (%s) (last_over_time(workload:tpu_nodes:count{%%s!=""}[$max_age]))` $slice }}
{{- $hosts = printf "%s\n          or %s\n          or %s" (printf $hosts "workload_jobset") (printf $hosts "slurm_job") (printf $hosts "workload_job") }}
{{- /* `or` binds last, so a comparison after $hosts applies to Jobs alone. */}}
{{- $ratio := .alerts.SliceStalled.ratio }}
rules:
  # Three conditions, in order:
  #
  # 1. It is idle now, by the mean of its hosts, since the one that the others wait for may be busy.
  # 2. It was busy for most of the last 10 minutes, which a start's short bursts are not. That is true only as
  #    the stall begins, so from then on the alert's own series is the memory. A Job must then have
  #    several hosts: one alone waits for no other, and often goes on to work that needs no chip.
  # 3. It is the same run: a host has had its chips in use for 10 minutes, with no new holder. A job that
  #    restarts under its old name fails this for longer than the memories in 2 last.
  #
  # A checkpoint meets all three, and is told apart by `for`. Other kinds of job are left out, since a quiet model
  # server would meet them too. The device-plugin backend reports no new holder, so there a restart is seen only if a
  # scrape finds the chips free.
  - alert: SliceStalled
    severity: warning
    next: [jobset, job]
    summary: A slice that was busy has gone idle, and its chips are still in use.
    description: The job <workload> computes nothing, and has not ended. tpuguard slice finds the host that it waits for.
    expr: |
      label_replace(label_replace(label_replace(
        sum by ({{ $slice }}) (last_over_time({{ $sum }}[$max_age])) / ({{ $hosts }}) < {{ $ratio }},
        "workload", "slurm-$1", "slurm_job", "(.+)"), "workload", "$1", "workload_job", "(.+)"),
        "workload", "$1", "workload_jobset", "(.+)")
      and on ({{ $slice }}) (
        sum by ({{ $slice }}) (quantile_over_time(0.5, {{ $sum }}[10m]) and last_over_time({{ $sum }}[$max_age] offset 9m))
        / ({{ $hosts }} > 1) >= 2 * {{ $ratio }}
        or last_over_time(ALERTS{service="tpuguard", alertname="SliceStalled"}[5m])
      )
      and on ({{ $slice }}) (
        last_over_time(node:tpu_tensorcore_utilization_ratio:avg[$max_age])
        and on ({{ .node }}) min_over_time(node:tpu_chips_held:max[10m]) > 0
        unless on ({{ .node }})
        {{ include "withNode" `increase(tpuguard_hold_seconds_total{reason="settling"}[10m]) > 0` }}
      )
