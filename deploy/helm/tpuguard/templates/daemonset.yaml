{{- include "tpuguard.checks" . -}}
{{- $storage := include "tpuguard.storage" . | fromJson -}}
{{- $scheme := include "tpuguard.scheme" . -}}
{{- $gateway := include "tpuguard.gateway" . -}}
{{- $annotations := merge (deepCopy (.Values.podAnnotations | default dict)) (dict "kubectl.kubernetes.io/default-container" "agent") -}}
{{- if .Values.monitoring.annotations -}}
  {{- $annotations = merge $annotations (dict
    "prometheus.io/scrape" "true"
    "prometheus.io/port" "10431"
    "prometheus.io/path" "/metrics"
    "prometheus.io/scheme" $scheme) -}}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "tpuguard.metadata" . | nindent 2 }}
  {{- with .Values.daemonsetAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "tpuguard.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A second agent on a node would only wait for the first one's lock.
      maxSurge: 0
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- merge (include "tpuguard.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tpuguard.serviceAccount" . | quote }}
      # The sensor must have no token. The agent gets one from a volume.
      automountServiceAccountToken: false
      # A Service named tpuguard-* would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        {{- include "tpuguard.podSecurityContext" . | nindent 8 }}
      {{- with include "tpuguard.pullSecrets" . }}{{ nindent 6 . }}{{ end }}
      {{- range $field, $value := pick .Values "affinity" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if eq $gateway "socket" }}
      initContainers:
        # The kubelet makes the folder for root alone. This lets the agent's group write it, and replace a socket
        # that root left there. Root stays the owner, so this needs no capability, and a rollback still works.
        - name: gateway-folder
          image: {{ include "tpuguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - sh
            - -c
            - >-
              find /run/tpuguard -maxdepth 1 -user 0 '(' -path /run/tpuguard -o -name gateway.sock -type s ')'
              -exec chgrp {{ include "tpuguard.agentGroup" . }} {} + -exec chmod g+rwX {} +
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- include "tpuguard.resources" (list . "agent") | nindent 12 }}
          securityContext:
            {{- include "tpuguard.securityContext" (list . "gatewayFolder") | nindent 12 }}
          volumeMounts:
            - {name: gateway, mountPath: /run/tpuguard}
      {{- end }}
      containers:
        # The exporter. Overlays find it by this name, or as the first container.
        - name: agent
          image: {{ include "tpuguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - exporter
            {{- with include "tpuguard.extraArgs" (list . "agent") }}{{ trim . | nindent 12 }}{{ end }}
          env:
            {{- include "tpuguard.env" (list . "agent") | trim | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 10431
            {{- range $port, $number := include "tpuguard.collectorPorts" . | fromJson }}
            - name: {{ $port }}
              containerPort: {{ $number }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ upper $scheme }}}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ upper $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- include "tpuguard.resources" (list . "agent") | nindent 12 }}
          securityContext:
            {{- include "tpuguard.securityContext" (list . "agent") | nindent 12 }}
          volumeMounts:
            {{- toYaml $storage.agent | nindent 12 }}
        - name: sensor
          image: {{ include "tpuguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - sensor
            # Not a variable, so that `doctor` in this container looks at the host itself.
            - --state-dir={{ include "tpuguard.stateDir" . }}
            {{- with include "tpuguard.extraArgs" (list . "sensor") }}{{ trim . | nindent 12 }}{{ end }}
          env:
            {{- include "tpuguard.env" (list . "sensor") | trim | nindent 12 }}
          # The sensor rewrites this file after every look, and stops when its loop or a read is stuck.
          {{- $fresh := printf "find %s/sensor/state.json -mmin -1 | grep -q ." (include "tpuguard.stateDir" .) }}
          startupProbe:
            exec:
              command: [sh, -c, {{ quote $fresh }}]
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            exec:
              command: [sh, -c, {{ quote $fresh }}]
            periodSeconds: 30
            timeoutSeconds: 5
          {{- /* The agent's /readyz covers the sensor. This is for clusters whose policy wants one on each container. */}}
          {{- if eq .Values.profile "restricted" }}
          readinessProbe:
            exec:
              command: [sh, -c, {{ quote $fresh }}]
            periodSeconds: 30
            timeoutSeconds: 5
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- include "tpuguard.resources" (list . "sensor") | nindent 12 }}
          securityContext:
            {{- include "tpuguard.securityContext" (list . "sensor") | nindent 12 }}
          volumeMounts:
            {{- toYaml $storage.sensor | nindent 12 }}
      volumes:
        {{- toYaml $storage.volumes | nindent 8 }}
