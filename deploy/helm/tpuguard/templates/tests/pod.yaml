{{- if or .Values.rbac.create .Values.kubernetes.enabled -}}
{{- $token := include "tpuguard.token" . | fromYaml -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "tpuguard.testMetadata" (list . 0) | nindent 2 }}
    checkov.io/skip1: CKV_K8S_8=It runs once and exits, so there is nothing to probe.
    checkov.io/skip2: CKV_K8S_9=It runs once and exits, so there is nothing to probe.
spec:
  restartPolicy: Never
  serviceAccountName: {{ include "tpuguard.serviceAccount" . | quote }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- include "tpuguard.podSecurityContext" . | nindent 4 }}
  {{- with include "tpuguard.pullSecrets" . }}{{ nindent 2 . }}{{ end }}
  {{- with .Values.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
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
        - {{ include "tpuguard.namespace" . | quote }}
        - app.kubernetes.io/name=tpuguard,app.kubernetes.io/instance={{ .Release.Name }}
        - {{ include "tpuguard.scheme" . }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: "1", memory: 64Mi}
      securityContext:
        {{- include "tpuguard.securityContext" (list . "test") | nindent 8 }}
      volumeMounts:
        {{- list $token.mount | toYaml | nindent 8 }}
  volumes:
    {{- list $token.volume | toYaml | nindent 4 }}
{{- end }}
