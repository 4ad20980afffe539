{{- include "tpuguard.checks" . -}}
{{- $storage := include "tpuguard.storage" . | fromJson -}}
{{- $scheme := include "tpuguard.scheme" . -}}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) -}}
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
        {{- include "tpuguard.labels" . | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tpuguard.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ .Values.kubernetes.enabled }}
      # A Service named tpuguard-* would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- range $field, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "tpuguard.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- range .Values.extraArgs }}
            - {{ include "tpuguard.literal" . }}
            {{- end }}
          env:
            {{- include "tpuguard.env" . | trim | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 10431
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
            {{- include "tpuguard.resources" . | nindent 12 }}
          securityContext:
            # Root owns the vBAR agent's socket.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
            {{- if eq .Values.profile "default" }}
              # With SYS_PTRACE alone, the descriptors of non-root jobs stay hidden.
              add: [SYS_PTRACE, DAC_READ_SEARCH]
            # The runtime's profile hides privileged jobs. Nodes without AppArmor accept this too.
            appArmorProfile:
              type: Unconfined
            {{- end }}
          volumeMounts:
            {{- toYaml $storage.mounts | nindent 12 }}
      volumes:
        {{- toYaml $storage.volumes | nindent 8 }}
