# Other programs that read vBAR, and so can cause the race. protection.yaml reads the record too.
perNode: true
rules:
  - record: node:tpu_foreign_collectors:max
    expr: |
      max by ({{ .node }}, kind) (
        {{ include "withNode" `last_over_time(tpu_foreign_collectors[$max_age]) > 0` }}
      )

  - alert: UnguardedCollector
    severity: warning
    summary: A program may be reading vBAR without the gateway.
    description: A collector of the kind <kind> runs on <node>. The agent's log names its process and pod.
    expr: max by ({{ .node }}, kind) (last_over_time(node:tpu_foreign_collectors:max[$last_round]))
