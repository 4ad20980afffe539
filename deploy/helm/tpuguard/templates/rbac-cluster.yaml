{{- if and .Values.rbac.create .Values.kubernetes.enabled -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tpuguard.clusterName" . | quote }}
  labels:
    {{- include "tpuguard.labels" . | nindent 4 }}
rules:
  # The agent asks only for its own node and that node's pods, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  {{- if or .Values.kubernetes.nodeCondition .Values.kubernetes.hostCondition }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tpuguard.clusterName" . | quote }}
  labels:
    {{- include "tpuguard.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "tpuguard.clusterName" . | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpuguard.serviceAccount" . | quote }}
    namespace: {{ include "tpuguard.namespace" . | quote }}
{{- end }}
