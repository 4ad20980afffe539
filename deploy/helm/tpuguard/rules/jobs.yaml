# A job is in trouble. That says nothing against its host.
perNode: true
rules:
  {{- $error := `last_over_time(tpu_job_error{kind="%s"}[$max_age]) == 1` }}
  - alert: JobHung
    severity: warning
    next: [jobset, pod, status]
    namesItsJob: true
    summary: A job's runtime reports a hang.
    description: A job on <node> reports a hang. Hosts that only wait report it too. tpuguard slice finds the cause.
    expr: |
      group by ({{ .node }}, {{ .job }}) (
        {{ include "withNode" (printf $error "hang") }}
      )

  - alert: SliceError
    severity: warning
    next: [jobset, pod, status]
    namesItsJob: true
    summary: A job's runtime reports an error of its slice.
    description: A job on <node> reports an error of its slice. The agent's log has the text.
    expr: |
      group by ({{ .node }}, {{ .job }}) (
        {{ include "withNode" (printf $error "slice_error") }}
      )

  - alert: JobStopped
    severity: warning
    next: [jobset, status]
    summary: A process that has chips open is stopped, or stuck in the kernel.
    description: A job's process on <node> is not running, so its slice waits. The agent's log names it.
    expr: {{ printf .fromAgent "JobStopped" | quote }}
