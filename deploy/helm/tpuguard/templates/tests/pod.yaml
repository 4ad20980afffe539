{{- if or .Values.rbac.create .Values.kubernetes.enabled -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "tpuguard.testMetadata" (list . 0) | nindent 2 }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "tpuguard.serviceAccount" . | quote }}
  automountServiceAccountToken: true
  enableServiceLinks: false
  {{- range $field, $value := pick .Values "imagePullSecrets" "tolerations" }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "tpuguard.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python
        - -c
        - {{ include "tpuguard.literal" (.Files.Get "files/check_agents.py") }}
      args:
        - {{ .Release.Namespace | quote }}
        - app.kubernetes.io/name=tpuguard,app.kubernetes.io/instance={{ .Release.Name }}
        - {{ include "tpuguard.scheme" . }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 64Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]
{{- end }}
