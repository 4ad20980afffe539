{{/*
monitoring.grants as JSON, in cores, with those of one generation, zone and kind added up. The type is checked
here because the schema could only answer with a regular expression.
*/}}
{{- define "tpuguard.grants" -}}
{{- $generations := dict "v2" "v2" "v3" "v3" "v4" "v4" "v5litepod" "v5e" "v5p" "v5p" "v6e" "v6e" "tpu7x" "7x" -}}
{{- $totals := dict -}}
{{- range $index, $grant := .Values.monitoring.grants -}}
  {{- $generation := get $generations (regexReplaceAll "-[1-9][0-9]{0,4}$" .type "") -}}
  {{- /* The number counts chips only where a chip has one core, so it is always a number of cores. */ -}}
  {{- $size := regexFind "-[0-9]+$" .type | trimPrefix "-" | atoi -}}
  {{- $oneCore := has $generation (list "v5e" "v6e") -}}
  {{- $step := ternary (ternary 1 4 (eq $size 1)) (ternary 2 8 (eq $generation "7x")) $oneCore -}}
  {{- if or (not $generation) (not $size) (mod $size $step) -}}
    {{- fail (printf "monitoring.grants[%d].type %q is not a TPU type. Use a name such as v2-8, v3-32, v4-8, v5p-16 or tpu7x-8, whose number counts cores, or v5litepod-4 (v5e) or v6e-8, whose number counts chips." $index .type) -}}
  {{- end -}}
  {{- $labels := dict "generation" $generation "zone" .zone "preemptible" (toString .preemptible) -}}
  {{- $key := toJson $labels -}}
  {{- $cores := add (dig $key "cores" 0 $totals) (mul $size .count) -}}
  {{- $_ := set $totals $key (dict "labels" $labels "cores" (toString $cores)) -}}
{{- end -}}
{{ toJson $totals }}
{{- end }}
