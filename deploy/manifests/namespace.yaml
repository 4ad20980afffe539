apiVersion: v1
kind: Namespace
metadata:
  name: tpuguard
  labels:
    # No stricter level admits host mounts.
    pod-security.kubernetes.io/enforce: privileged
