# A host cannot take a job. The faults of its chips are in chips.yaml.
perNode: true
rules:
  - alert: VbarAgentMissing
    severity: critical
    next: [doctor]
    summary: A v6e host has no vbar_control_agent, so every job fails to start there.
    description: vbar_control_agent is not running on <node>.
    expr: {{ printf .fromAgent "VbarAgentMissing" | quote }}

  - alert: LeftoverHolder
    severity: warning
    summary: A process keeps chips open after its job has ended.
    description: The next job on <node> will find its chips busy. The agent's log names the process.
    expr: {{ printf .fromAgent "LeftoverHolder" | quote }}
