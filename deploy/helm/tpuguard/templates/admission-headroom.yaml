{{- if ((.Values.admission).headroom).enabled -}}
{{- $limits := include "tpuguard.headroomLimits" . | fromJson -}}
{{ include "tpuguard.policyHead" (list . "headroom" "In" (dig "namespaces" (list "kube-system") .Values.admission.headroom)) }}
  matchConditions:
    - name: has-the-vbar-agent
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.name == "vbar-control-agent")
    # A container's limit above its pod's would make the pod invalid.
    - name: no-limit-on-the-whole-pod
      expression: '!object.spec.?resources.?limits.?memory.hasValue()'
  # A request that was left out has already been set to the old limit, and stays so.
  # For a container that the pod lacks, the patch is empty.
  mutations:
    {{- range $name, $memory := $limits }}
    {{- range $field := list "containers" "initContainers" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?{{ $field }}.orValue([]).transformList(i, c,
            c.name == {{ quote $name }} && c.?resources.?limits.?memory.hasValue() &&
              quantity(c.resources.limits.memory).isGreaterThan(quantity("0")) &&
              quantity(c.resources.limits.memory).isLessThan(quantity({{ quote $memory }})),
            JSONPatch{op: "replace", path: "/spec/{{ $field }}/" + string(i) + "/resources/limits/memory",
              value: {{ quote $memory }}})
    {{- end }}
    {{- end }}
{{- end }}
