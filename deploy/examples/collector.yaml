# A collector that reads through tpuguard's gateway. Install the chart with gateway.enabled=true first.
# This pod must request no TPU: a job that got this variable would fail to start.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: my-collector
spec:
  selector:
    matchLabels: {app: my-collector}
  template:
    metadata:
      labels: {app: my-collector}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: cloud.google.com/gke-tpu-accelerator, operator: Exists}
      tolerations:
        - {key: google.com/tpu, operator: Exists}
      containers:
        - name: collector
          # Any image with the libtpu package, such as tpuguard's own built with WITH_LIBTPU=true.
          image: REGISTRY/my-collector
          command:
            - python
            - -uc
            - |
              import time
              from libtpu.sdk import tpumonitoring
              while True:
                  print(tpumonitoring.get_metric("tensorcore_util").data())
                  time.sleep(3)
          env:
            - {name: VBAR_CONTROL_SERVICE_URL, value: "unix:///run/tpuguard/gateway.sock"}
          securityContext: {runAsUser: 65534, runAsNonRoot: true}
          volumeMounts:
            - {name: gateway, mountPath: /run/tpuguard, readOnly: true}
      volumes:
        # The folder, not the socket: a restarted agent makes a new one.
        - name: gateway
          hostPath: {path: /var/run/tpuguard, type: DirectoryOrCreate}
