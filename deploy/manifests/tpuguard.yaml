# Generated from the chart by tools/manifests.sh. Change it with kustomize, not here.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "tpuguard"
  namespace: "tpuguard"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "tpuguard:tpuguard:tpuguard"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
rules:
  # The agent asks only for its own node and that node's pods, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "tpuguard:tpuguard:tpuguard"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "tpuguard:tpuguard:tpuguard"
subjects:
  - kind: ServiceAccount
    name: "tpuguard"
    namespace: "tpuguard"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "tpuguard:tpuguard:tpuguard"
  namespace: "default"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
  annotations:
    checkov.io/skip1: CKV_K8S_21=Kubernetes keeps a Node's Events in the namespace default.
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "tpuguard:tpuguard:tpuguard"
  namespace: "default"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
  annotations:
    checkov.io/skip1: CKV_K8S_21=Kubernetes keeps a Node's Events in the namespace default.
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "tpuguard:tpuguard:tpuguard"
subjects:
  - kind: ServiceAccount
    name: "tpuguard"
    namespace: "tpuguard"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "tpuguard"
  namespace: "tpuguard"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: tpuguard
    app.kubernetes.io/name: tpuguard
    app.kubernetes.io/version: 0.3.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tpuguard
      app.kubernetes.io/instance: "tpuguard"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A second agent on a node would only wait for the first one's lock.
      maxSurge: 0
      maxUnavailable: "10%"
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: tpuguard
        app.kubernetes.io/name: tpuguard
        app.kubernetes.io/version: 0.3.0
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: "tpuguard"
      # The sensor must have no token. The agent gets one from a volume.
      automountServiceAccountToken: false
      # A Service named tpuguard-* would add variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: cloud.google.com/gke-tpu-accelerator
                operator: Exists
      tolerations:
      - operator: Exists
      containers:
        # The exporter. Overlays find it by this name, or as the first container.
        - name: agent
          image: "tpuguard:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - exporter
          env:
            - name: "TPUGUARD_HOST_IP"
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: "TPUGUARD_NODE_NAME"
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: "TPUGUARD_STATE_DIR"
              value: "/run/tpuguard-state"
          ports:
            - name: metrics
              containerPort: 10431
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 160Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 10431
            runAsNonRoot: true
            runAsUser: 10431
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - mountPath: /run/tpuguard-state/sensor
              name: sensor-state
              readOnly: true
            - mountPath: /run/tpuguard-state/exporter
              name: exporter-state
            - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              name: agent-token
              readOnly: true
        - name: sensor
          image: "tpuguard:0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - sensor
            # Not a variable, so that `doctor` in this container looks at the host itself.
            - --state-dir=/run/tpuguard-state
          env:
            - name: "TPUGUARD_BACKEND"
              value: "vbar"
            - name: "TPUGUARD_HOLDERS"
              value: "procfs"
            - name: "TPUGUARD_HOST_IP"
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: "TPUGUARD_HOST_ROOT"
              value: "/host"
            - name: "TPUGUARD_INTERVAL"
              value: "30s"
            - name: "TPUGUARD_SETTLE"
              value: "60s"
          # The sensor rewrites this file after every look, and stops when its loop or a read is stuck.
          startupProbe:
            exec:
              command: [sh, -c, "find /run/tpuguard-state/sensor/state.json -mmin -1 | grep -q ."]
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            exec:
              command: [sh, -c, "find /run/tpuguard-state/sensor/state.json -mmin -1 | grep -q ."]
            periodSeconds: 30
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 160Mi
            requests:
              cpu: 10m
              memory: 40Mi
          securityContext:
            allowPrivilegeEscalation: false
            appArmorProfile:
              type: Unconfined
            capabilities:
              add:
              - SYS_PTRACE
              - DAC_READ_SEARCH
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - mountPath: /run/tpuguard-state/sensor
              name: sensor-state
            - mountPath: /run/tpuguard-state/exporter
              name: exporter-state
              readOnly: true
            - mountPath: /host/sys
              name: sys
              readOnly: true
            - mountPath: /host/run/tpu-plugin
              name: vbar-socket
              readOnly: true
            - mountPath: /host/proc
              name: proc
              readOnly: true
            - mountPath: /host/sys/fs/cgroup
              name: cgroup
              readOnly: true
            - mountPath: /host/var/log/pods
              name: pod-logs
              readOnly: true
      volumes:
        - emptyDir:
            medium: Memory
            sizeLimit: 8Mi
          name: sensor-state
        - emptyDir:
            medium: Memory
            sizeLimit: 8Mi
          name: exporter-state
        - hostPath:
            path: /sys
            type: Directory
          name: sys
        - hostPath:
            path: /var/run/tpu-plugin
            type: DirectoryOrCreate
          name: vbar-socket
        - hostPath:
            path: /proc
            type: Directory
          name: proc
        - hostPath:
            path: /sys/fs/cgroup
            type: Directory
          name: cgroup
        - hostPath:
            path: /var/log/pods
            type: Directory
          name: pod-logs
        - name: agent-token
          projected:
            sources:
            - serviceAccountToken:
                path: token
            - configMap:
                items:
                - key: ca.crt
                  path: ca.crt
                name: kube-root-ca.crt
