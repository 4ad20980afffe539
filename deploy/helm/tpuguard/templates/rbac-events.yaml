{{- if and .Values.rbac.create .Values.kubernetes.enabled .Values.kubernetes.events -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "tpuguard.clusterName" . | quote }}
  # A Node has no namespace, so its Events live here.
  namespace: default
  labels:
    {{- include "tpuguard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "tpuguard.clusterName" . | quote }}
  namespace: default
  labels:
    {{- include "tpuguard.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "tpuguard.clusterName" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpuguard.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
