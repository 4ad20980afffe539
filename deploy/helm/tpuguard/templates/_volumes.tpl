{{/* The pod's volumes and the agent's mounts, made together so that they cannot disagree. */}}
{{- define "tpuguard.storage" -}}
{{- $paths := .Values.hostPaths -}}
{{- $minimal := eq .Values.profile "minimal" -}}
{{- $folders := list
  (dict "name" "sys" "from" $paths.sys "at" "/host/sys")
  (dict "name" "vbar-socket" "from" $paths.vbarSocketDir "at" "/host/run/tpu-plugin" "type" "DirectoryOrCreate") -}}
{{- if not $minimal -}}
  {{- $folders = concat $folders (list
    (dict "name" "proc" "from" $paths.proc "at" "/host/proc")
    (dict "name" "cgroup" "from" $paths.cgroup "at" "/host/sys/fs/cgroup")
    (dict "name" "pod-logs" "from" $paths.podLogs "at" "/host/var/log/pods")) -}}
{{- end -}}

{{- $volumes := list -}}
{{- $mounts := list -}}
{{- range $folders -}}
  {{- if .from -}}
    {{- $volumes = append $volumes (dict "name" .name "hostPath" (dict "path" .from "type" (.type | default "Directory"))) -}}
    {{- $mounts = append $mounts (dict "name" .name "mountPath" .at "readOnly" true) -}}
  {{- end -}}
{{- end -}}

{{- /* The real /sys brings its submounts along (cgroups, debugfs, EFI variables), and readOnly does
not reach them. An empty folder hides them. */ -}}
{{- if and $minimal (eq (clean $paths.sys) "/sys") -}}
  {{- $volumes = append $volumes (dict "name" "empty" "emptyDir" dict) -}}
  {{- range list "firmware" "fs" "kernel" -}}
    {{- $mounts = append $mounts (dict "name" "empty" "mountPath" (print "/host/sys/" .) "readOnly" true) -}}
  {{- end -}}
{{- end -}}

{{- if .Values.gateway.enabled -}}
  {{- $volumes = append $volumes (dict "name" "gateway" "hostPath" (dict "path" .Values.gateway.socketDir "type" "DirectoryOrCreate")) -}}
  {{- $mounts = append $mounts (dict "name" "gateway" "mountPath" "/run/tpuguard") -}}
{{- end -}}

{{- if .Values.tls.enabled -}}
  {{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .Values.tls.secretName)) -}}
  {{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/tpuguard/tls" "readOnly" true) -}}
{{- end -}}

{{ toJson (dict
  "volumes" (concat $volumes (.Values.extraVolumes | default list))
  "mounts" (concat $mounts (.Values.extraVolumeMounts | default list))) }}
{{- end }}
