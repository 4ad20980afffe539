{{- /* With the API on, the account can list pods already. With it off, the agents hold no token. */ -}}
{{- if and .Values.rbac.create (not .Values.kubernetes.enabled) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tpuguard.testMetadata" (list . -1) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tpuguard.testMetadata" (list . -1) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ printf "%s-test" (include "tpuguard.name" .) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tpuguard.serviceAccount" . | quote }}
    namespace: {{ include "tpuguard.namespace" . | quote }}
{{- end }}
