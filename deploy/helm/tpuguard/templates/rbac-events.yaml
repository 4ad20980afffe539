{{- if and .Values.rbac.create .Values.kubernetes.enabled -}}
{{- /* A Node has no namespace, so its Events live in default. */ -}}
{{- $namespaces := ternary (list "default") list .Values.kubernetes.events -}}
{{- range concat $namespaces (.Values.kubernetes.podEventNamespaces | default list) | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "tpuguard.clusterName" $ | quote }}
  namespace: {{ quote . }}
  labels:
    {{- include "tpuguard.labels" $ | nindent 4 }}
  {{- if eq . "default" }}
  annotations:
    checkov.io/skip1: CKV_K8S_21=Kubernetes keeps a Node's Events in the namespace default.
  {{- end }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "tpuguard.clusterName" $ | quote }}
  namespace: {{ quote . }}
  labels:
    {{- include "tpuguard.labels" $ | nindent 4 }}
  {{- if eq . "default" }}
  annotations:
    checkov.io/skip1: CKV_K8S_21=Kubernetes keeps a Node's Events in the namespace default.
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "tpuguard.clusterName" $ | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpuguard.serviceAccount" $ | quote }}
    namespace: {{ include "tpuguard.namespace" $ | quote }}
{{- end }}
{{- end }}
