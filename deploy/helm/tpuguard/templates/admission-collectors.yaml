{{- if ((.Values.admission).collectors).enabled -}}
{{- $values := .Values.admission.collectors -}}
{{- $listed := $values.namespaces | default list | uniq -}}
{{- /* W&B needs a regular file that is no library. A missing path or /dev/null does not work. */ -}}
{{- $wandb := dict "WANDB_LIBTPU_PATH" "/proc/version" -}}
{{- $both := merge (dict "MLRUN_SKIP_LIBTPU" "true") $wandb -}}
{{- $bothMap := include "tpuguard.policyName" (list . "collectors") -}}
{{- $wandbMap := include "tpuguard.policyName" (list . "wandb") -}}
{{- $scope := list "In" $listed -}}
{{- if $values.allNamespaces -}}
  {{- $system := list "kube-system" "kube-public" "kube-node-lease" "gke-system" "gke-gmp-system" "gmp-system" "gmp-public" -}}
  {{- $scope = list "NotIn" (concat $system ($values.exceptNamespaces | default list)) -}}
{{- else if $values.exceptNamespaces -}}
  {{- fail "admission.collectors.exceptNamespaces needs admission.collectors.allNamespaces=true." -}}
{{- else if not $listed -}}
  {{- fail "admission.collectors.enabled needs admission.collectors.namespaces, the namespaces whose new pods it may change, or admission.collectors.allNamespaces=true." -}}
{{- end -}}
{{ include "tpuguard.policyHead" (concat (list . "collectors") $scope) }}
  matchConditions:
    {{- if $values.allNamespaces }}
    # GKE keeps adding these, and a selector cannot match the start of a name.
    - name: not-managed-by-gke
      expression: '!request.namespace.startsWith("gke-managed-")'
    {{- end }}
    # A policy cannot see what a DRA claim is for. But TPU nodes have a taint, which such a pod must tolerate.
    - name: uses-tpus
      expression: >-
        "cloud.google.com/gke-tpu-accelerator" in object.spec.?nodeSelector.orValue({}) ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          c.?resources.?limits.orValue({}).exists(resource,
            resource in ["google.com/tpu", "deviceclass.resource.kubernetes.io/tpu.google.com"])) ||
        (object.spec.?resourceClaims.orValue([]).size() > 0 &&
          object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue("") == "google.com/tpu"))
  variables:
    # Under MLRUN_SKIP_LIBTPU, ML Diagnostics numbers hosts by their Job's index, and takes 0 where there is none.
    # Host 0 is the master. So the variable is kept from a pod whose fellow hosts may be outside its own Job.
    # A LeaderWorkerSet's pods belong to StatefulSets, and an old JobSet does not say how many Jobs it has.
    - name: severalMasters
      expression: >-
        object.metadata.?labels.orValue({}).exists(label,
          label in ["statefulset.kubernetes.io/pod-name", "ray.io/cluster"] ||
          (label == "jobset.sigs.k8s.io/jobset-name" &&
            object.metadata.labels[?"jobset.sigs.k8s.io/global-replicas"].orValue("") != "1")) ||
        object.spec.containers.exists(c,
          c.?env.orValue([]).exists(v, v.name == "MEGASCALE_NUM_SLICES" && v.?value.orValue("") != "1"))
  # `env` wins over `envFrom`, whose contents a policy cannot see. So a container with `envFrom` gets the variables
  # from a ConfigMap that is put first, where each of its own sources wins over it. Only listed namespaces have one.
  mutations:
    {{- range $field := list "containers" "initContainers" }}
    {{- $each := printf "object.spec.?%s.orValue([]).transformList(i, c," $field }}
    {{- $path := printf "\"/spec/%s/\" + string(i) +" $field }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{ $each }} !has(c.envFrom) && !has(c.env),
            JSONPatch{op: "add", path: {{ $path }} "/env", value: []}) +
          {{- range $variable, $value := $both }}
          {{ $each }}{{ if not (hasKey $wandb $variable) }} !variables.severalMasters &&{{ end }}
            !has(c.envFrom) && !c.?env.orValue([]).exists(v, v.name == {{ quote $variable }}),
            JSONPatch{op: "add", path: {{ $path }} "/env/-",
              value: {"name": {{ quote $variable }}, "value": {{ quote $value }}}}) +
          {{- end }}
          {{ $each }} request.namespace in {{ toJson $listed }} && has(c.envFrom) &&
            !c.envFrom.exists(s, s.?configMapRef.?name.orValue("") in {{ toJson (list $bothMap $wandbMap) }}),
            JSONPatch{op: "add", path: {{ $path }} "/envFrom/0",
              value: {"configMapRef": {"optional": dyn(true),
                "name": dyn(variables.severalMasters ? {{ quote $wandbMap }} : {{ quote $bothMap }})}}})
    {{- end }}
{{- range $namespace := $listed }}
{{- range $name, $data := dict $bothMap $both $wandbMap $wandb }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "tpuguard.labels" $ | nindent 4 }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
