# What the cluster of `make trial` needs beside values-gke.yaml.
image: {repository: localhost/tpuguard, tag: trial}
# The simulated chips are here.
hostPaths: {sys: /var/lib/tpuguard-e2e/sys}
# It has no managed Prometheus.
monitoring:
  podMonitoring: {enabled: false}
  clusterRules: {enabled: false}
