{{/* What the schema cannot say, or cannot explain. Each of these would otherwise fail on every node. */}}
{{- define "tpuguard.checks" -}}
{{- if eq (toJson .Values.enabled) "false" -}}
  {{- fail "enabled=false turns the chart off only as a dependency with `condition: tpuguard.enabled`. Add that to the parent's Chart.yaml. To make no read, set observeOnly=true." -}}
{{- end -}}
{{- if not .Values.image.repository -}}
  {{- fail "image.repository is required: no image is published. Build the Dockerfile, push it, and pass --set image.repository=REGISTRY/tpuguard." -}}
{{- end -}}
{{- if not .Values.image.digest }}{{ include "tpuguard.checkTag" . }}{{ end -}}
{{- range $name := list "apiProxy" "egress" -}}
  {{- if and (dig $name "enabled" false $.Values.networkPolicy) (not $.Values.networkPolicy.enabled) -}}
    {{- fail (printf "networkPolicy.%s.enabled does nothing without networkPolicy.enabled. Set both, or neither." $name) -}}
  {{- end -}}
{{- end -}}
{{- if and (.Values.sliceRole).subjects (not .Values.sliceRole.create) -}}
  {{- fail "sliceRole.subjects needs sliceRole.create=true." -}}
{{- end -}}
{{- if and .Values.tls.enabled (not .Values.tls.secretName) -}}
  {{- fail "tls.enabled needs tls.secretName: a Secret with tls.crt and tls.key." -}}
{{- end -}}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) -}}
  {{- fail "serviceAccount.create=false needs serviceAccount.name: the account to run as." -}}
{{- end -}}
{{- if and (eq .Values.profile "default") (not .Values.hostPaths.proc) -}}
  {{- fail "hostPaths.proc is empty, so the sensor would see no job. Use profile=minimal to run without it." -}}
{{- end -}}
{{- include "tpuguard.checkRestricted" . -}}
{{- include "tpuguard.checkSocketDir" . -}}
{{- include "tpuguard.checkPace" . -}}
{{- include "tpuguard.checkScrape" . -}}
{{- include "tpuguard.checkAlerts" . -}}
{{- include "tpuguard.checkApi" . -}}
{{- include "tpuguard.checkResources" . -}}
{{- include "tpuguard.checkSecurity" . -}}
{{- include "tpuguard.checkCrds" . -}}
{{- include "tpuguard.checkExtras" . -}}
{{- $_ := include "tpuguard.grants" . -}}
{{- end }}

{{- define "tpuguard.checkTag" -}}
{{- $tag := include "tpuguard.tag" . -}}
{{- /* A float holds 15 digits exactly. Helm stores every number as one, even a number from --set. */ -}}
{{- if and (kindIs "float64" .Values.image.tag) (not (regexMatch "^[0-9]{1,15}$" $tag)) -}}
  {{- fail (printf "image.tag was read as the number %s, which may not be what you wrote: 1.10 becomes 1.1, and a long number loses digits. Put it in quotes, or pass --set-string image.tag=TAG." $tag) -}}
{{- end -}}
{{- /* The commands `exporter` and `sensor` came with 0.2, whose image this chart still runs. */ -}}
{{- if and (eq (include "tpuguard.olderImage" .) "0.1") (not .Values.image.allowOldTag) -}}
  {{- fail (printf "image.tag %s names an image of tpuguard 0.1, which is too old for this chart: its pods would crash with \"No such command\". Push the image of %s, and pass --set-string image.tag=%[2]s, since --reuse-values keeps the old tag. If the tag is a number of your own on a newer image, set image.allowOldTag=true." $tag .Chart.AppVersion) -}}
{{- end -}}
{{- end }}

{{- define "tpuguard.checkRestricted" -}}
{{- if eq .Values.profile "restricted" -}}
  {{- if eq .Values.backend "libtpu" -}}
    {{- fail "profile=restricted makes no vBAR read, so it cannot use backend=libtpu. Use backend=device-plugin, or another profile." -}}
  {{- end -}}
  {{- range .Values.extraVolumes -}}
    {{- if .hostPath -}}
      {{- fail (printf "extraVolumes: %s is a hostPath, which the Pod Security Standard restricted forbids. Drop it, or use profile=minimal." .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* The init step changes this folder's group and mode, which must not happen to one that the node depends on. */}}
{{- define "tpuguard.checkSocketDir" -}}
{{- $folder := regexReplaceAll "^/var/" (clean .Values.gateway.socketDir) "/" -}}
{{- $ofVbar := regexReplaceAll "^/var/" (clean .Values.hostPaths.vbarSocketDir) "/" -}}
{{- $shared := or (not (regexMatch "/.+/|tpuguard" $folder)) (eq $folder $ofVbar) -}}
{{- if and $shared (eq (include "tpuguard.gateway" .) "socket") -}}
  {{- fail (printf "gateway.socketDir %s may hold other files of the node, and the agent's group is given write access to it. Name a folder of its own, such as /var/run/tpuguard." .Values.gateway.socketDir) -}}
{{- end -}}
{{- end }}

{{/* A duration such as 1m30s, in seconds. */}}
{{- define "tpuguard.seconds" -}}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 -}}
{{- $seconds := 0.0 -}}
{{- range regexFindAll "[0-9.]+[a-z]+" . -1 -}}
  {{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) -}}
{{- end -}}
{{ toJson $seconds }}
{{- end }}

{{- define "tpuguard.checkPace" -}}
{{- range $name, $text := pick .Values "interval" "settle" -}}
  {{- $seconds := include "tpuguard.seconds" $text | float64 -}}
  {{- if and (lt $seconds 10.0) (not $.Values.allowFastPolling) -}}
    {{- fail (printf "%s %s is below the 10s floor: reading this soon can crash vbar_control_agent. Use 10s or more, or set allowFastPolling on a test node." $name $text) -}}
  {{- end -}}
  {{- if or (lt $seconds 0.01) (gt $seconds 604800.0) -}}
    {{- fail (printf "%s %s is out of range. Use 10ms to 168h." $name $text) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "tpuguard.checkApi" -}}
{{- $api := .Values.kubernetes -}}
{{- range $name, $used := dict (print "profile=" .Values.profile) (ne .Values.profile "default") "kubernetes.nodeCondition" $api.nodeCondition "kubernetes.hostCondition" $api.hostCondition "kubernetes.podLabels" $api.podLabels "kubernetes.podEventNamespaces" $api.podEventNamespaces -}}
  {{- if and $used (not $api.enabled) -}}
    {{- fail (printf "%s needs the API server. Drop it, or set kubernetes.enabled=true." $name) -}}
  {{- end -}}
{{- end -}}
{{- $keys := dict -}}
{{- range $api.podLabels -}}
  {{- $label := regexReplaceAll "[^A-Za-z0-9]" . "_" -}}
  {{- if hasKey $keys $label -}}
    {{- fail (printf "kubernetes.podLabels: %s and %s would both be exported as label_%s. Keep one." (get $keys $label) . $label) -}}
  {{- end -}}
  {{- $_ := set $keys $label . -}}
{{- end -}}
{{- end }}

{{/* The kubelet would refuse these pods, or the sensor would be blind on every node. */}}
{{- define "tpuguard.checkSecurity" -}}
{{- $ofRoot := dict -}}
{{- if eq .Values.profile "default" -}}
  {{- $_ := set $ofRoot "sensor" "To see the jobs' processes it must be root. Use profile=minimal to run without root." -}}
  {{- $added := ((include "tpuguard.securityContext" (list . "sensor") | fromYaml).capabilities).add | default list -}}
  {{- if not (and (has "SYS_PTRACE" $added) (has "DAC_READ_SEARCH" $added)) -}}
    {{- fail "sensor.securityContext.capabilities.add must keep SYS_PTRACE and DAC_READ_SEARCH, or the sensor misses jobs. Use profile=minimal to run without them." -}}
  {{- end -}}
{{- end -}}
{{- if eq (include "tpuguard.gateway" .) "socket" -}}
  {{- $_ := set $ofRoot "gatewayFolder" "Only root owns the socket's folder. Use gateway.service.enabled in place of gateway.enabled." -}}
  {{- if not (include "tpuguard.agentGroup" .) -}}
    {{- fail "gateway.enabled needs agent.securityContext.runAsGroup: the group that may write the socket's folder." -}}
  {{- end -}}
{{- end -}}
{{- range $container, $advice := $ofRoot -}}
  {{- $context := include "tpuguard.securityContext" (list $ $container) | fromYaml -}}
  {{- if or $context.runAsNonRoot (ne (toJson $context.runAsUser) "0") -}}
    {{- fail (printf "%s.securityContext does not let that container run as root. %s" $container $advice) -}}
  {{- else if and ($.Values.podSecurityContext).runAsNonRoot (not (hasKey $context "runAsNonRoot")) -}}
    {{- fail (printf "podSecurityContext.runAsNonRoot would stop the container %s. %s" (kebabcase $container) $advice) -}}
  {{- end -}}
{{- end -}}
{{- range $container := list "agent" "sensor" "test" -}}
  {{- $context := include "tpuguard.securityContext" (list $ $container) | fromYaml -}}
  {{- if and $context.runAsNonRoot (eq (toJson $context.runAsUser) "0") -}}
    {{- fail (printf "%s.securityContext.runAsUser is 0, which runAsNonRoot forbids. That container does not need root: give it another user." $container) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* `helm template` asks no cluster, and then knows no kind at all, so it must not be refused. */}}
{{- define "tpuguard.checkCrds" -}}
{{- $operator := list "monitoring.coreos.com/v1" "the Prometheus Operator" -}}
{{- $managed := list "monitoring.googleapis.com/v1" "Google's managed Prometheus" -}}
{{- $apis := .Capabilities.APIVersions -}}
{{- $kinds := list -}}
{{- $owners := list -}}
{{- $settings := list -}}
{{- range $value, $owner := dict "podMonitor" $operator "serviceMonitor" $operator "prometheusRule" $operator "podMonitoring" $managed "clusterRules" $managed -}}
  {{- $kind := print (first $owner) "/" (title $value) -}}
  {{- if and (get $.Values.monitoring $value).enabled ($apis.Has "apps/v1/DaemonSet") (not ($apis.Has $kind)) -}}
    {{- $kinds = append $kinds $kind -}}
    {{- $owners = append $owners (last $owner) -}}
    {{- $settings = append $settings (printf "--set monitoring.%s.enabled=false" $value) -}}
  {{- end -}}
{{- end -}}
{{- if $kinds -}}
  {{- fail (printf "This cluster has no CRD for %s. Install %s, or pass %s" (join " or " $kinds) (uniq $owners | join " and ") (join " " $settings)) -}}
{{- end -}}
{{- end }}

{{/* These flags go with a check, a mount, a permission or a probe, which a bare flag would miss. */}}
{{- define "tpuguard.checkExtras" -}}
{{- $owned := dict
  "backend" "Use the value backend"
  "interval" "Use the value interval"
  "settle" "Use the value settle"
  "observe-only" "Use the value observeOnly"
  "gateway-address" "Use the value gateway.enabled"
  "gateway-listen" "Use the value gateway.service.enabled"
  "job-listen" "Use the value gateway.service.enabled"
  "pod-event-namespace" "Use the value kubernetes.podEventNamespaces"
  "holders" "Use the value profile"
  "no-kubernetes" "Use the value kubernetes.enabled"
  "node-condition" "Use the value kubernetes.nodeCondition"
  "host-condition" "Use the value kubernetes.hostCondition"
  "tls-cert-file" "Use the value tls.secretName"
  "tls-key-file" "Use the value tls.secretName"
  "state-dir" "The volumes and the sensor's probe expect the chart's folder"
  "listen" "The probes expect port 10431" -}}
{{- range $flag, $advice := $owned -}}
  {{- range $.Values.extraArgs -}}
    {{- if eq (splitList "=" . | first) (print "--" $flag) -}}
      {{- fail (printf "extraArgs may not set --%s. %s." $flag $advice) -}}
    {{- end -}}
  {{- end -}}
  {{- range $.Values.extraEnv -}}
    {{- if eq .name (print "TPUGUARD_" ($flag | upper | replace "-" "_")) -}}
      {{- fail (printf "extraEnv may not set %s. %s." .name $advice) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}
