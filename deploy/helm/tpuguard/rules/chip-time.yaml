# What adds up over time: chip-hours by team and by job, and crashes. JobNeverBusy follows from a job's chip time.
{{- $step := .shorterInterval }}
{{- $rise := printf "irate(last_over_time(%%s[10m])[%ds:%ds] offset 1m) > 0" (mul 2 $step) $step }}
# It runs at least once a scrape, so that it sees each counter start at 0.
interval: {{ $step }}s
rules:
  # Each of these three is the rise since the previous evaluation, so sum_over_time gives any period's total. That is
  # the plain difference of two readings: increase() would extrapolate, which distorts short jobs. A counter that has
  # ended adds nothing, and one that restarts does so from 0. The minute's delay is for samples still on their way.
  #
  # This one names the labels to drop, since a plain rules file cannot know which pod labels the agents export.
  - record: team:tpu_chip_seconds:increase
    expr: |
      {{ $step }} * sum without (node, target, instance, pod, job, namespace, container, service, endpoint) (
        {{ include "withNode" (printf `(
          %s
          unless on (%s) tpuguard_hold{reason="duplicate_agent"} offset 1m == 1
        )` (printf $rise "tpu_chip_seconds_total") .target) }}
        {{ .addPool }}
      )

  - record: job:tpu_chip_seconds:increase
    expr: |
      {{ $step }} * sum by ({{ .cluster }}, node_pool, phase, {{ .wholeJob }}) (
        {{ include "withNode" (printf $rise "tpu_job_chip_seconds_total") }}
        {{ .addPool }}
      )

  # Two agents on a node see the same crash.
  - record: node_pool:tpuguard_vbar_agent_crashes:increase
    expr: |
      {{ $step }} * sum by ({{ .cluster }}, node_pool) (
        max by ({{ .node }}) (
          {{ include "withNode" (printf $rise "tpuguard_vbar_agent_crashes_total") }}
        )
        {{ .addPool }}
      )

  {{- $job := print .cluster ", " .wholeJob }}
  {{- $batch := `job:tpu_chip_seconds:increase{workload_kind=~"JobSet|Job|Slurm", phase=~"%s"}` }}
  {{- $now := printf "sum by (%s) (last_over_time(%s[$last_round]))" $job $batch }}
  {{- $lately := printf "sum by (%s) (sum_over_time(%s[10m]))" $job $batch }}
  {{- $since := printf "max by (%s) (last_over_time(job:tpu_starting_since:timestamp[%%s])) > 0" $job }}
  {{- if .alerts.JobNeverBusy.enabled }}
  # Since when a batch job has had its chips with no work. The first case that applies is written:
  #
  # 1. It works, by the agent's own measure of 1%, or most of its time with no work was unseen. That is written as 0.
  # 2. It still does nothing, so the time stays. An agent that has restarted calls this `waiting`.
  # 3. It is starting on every host, so the time is now. If some have worked, a wait is a stall and no start.
  #
  # The time outlasts a gap of 10 minutes, which is enough for a new agent or for the job's next attempt.
  - record: job:tpu_starting_since:timestamp
    expr: |
      0 * (
        {{ printf $now "busy" }}
        / {{ printf $now ".+" }} >= 0.01
        or
        {{ printf $lately "unknown" }}
        / {{ printf $lately "unknown|starting|waiting|stalled" }} > 0.5
      )
      or {{ printf $since "10m" }}
      and {{ printf $now "starting|waiting|stalled" }}
      or time() + 0 * {{ printf $now "starting" }}
      unless {{ printf $now "waiting|stalled" }}
  {{- end }}

  # It begins only while the job is seen, and then lasts through a gap. Prometheus's own `for` cannot do both: it
  # would either start again at each gap, or fire for a job that had ended just short of the hour.
  - alert: JobNeverBusy
    severity: warning
    next: [jobset, job]
    waitsItself: true
    summary: A batch job has had its chips for a long time, and has not begun to compute.
    description: The <workload_kind> job <workload_name> has done no work since it started. Its chips are being wasted.
    expr: |
      max without (named) (label_replace(label_replace(label_replace(label_join(
        time() - ({{ printf $since "$last_round" }})
        >= {{ include "tpuguard.seconds" .alerts.JobNeverBusy.for }}
        or
        time() - ({{ printf $since "10m" }})
        and on ({{ $job }}) last_over_time(ALERTS{service="tpuguard", alertname="JobNeverBusy"}[$max_age]),
        "named", "/", "workload_kind", "workload_name"), "workload_jobset", "$1", "named", "JobSet/(.+)"),
        "workload_job", "$1", "named", "Job/(.+)"), "slurm_job", "$1", "named", "Slurm/(.+)"))
