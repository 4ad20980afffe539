# What we recommend on GKE. Add your image, and begin with observeOnly=true:
#
#   helm install tpuguard deploy/helm/tpuguard --namespace tpuguard --create-namespace --wait \
#     --values deploy/helm/tpuguard/values-gke.yaml --set image.repository=REGISTRY/tpuguard --set observeOnly=true
#
# On a cluster without Google's managed Prometheus, add:
#
#     --set monitoring.podMonitoring.enabled=false --set monitoring.clusterRules.enabled=false
#
# On Autopilot, which refuses host mounts, add --set profile=restricted.
# Nothing here changes your jobs' pods or Google's. values.yaml describes every value.

# Two separate ways for other collectors to get their values from tpuguard. Neither needs the other.
gateway:
  # A Service that leads each pod to the agent of its own node. With it, a job needs only tpuguard-job in its image.
  service:
    enabled: true
  # A socket in a folder of the node, for a collector that runs on the host or mounts that folder. Jobs do not need it.
  # enabled: true

monitoring:
  # Managed Prometheus scrapes the agents, and bills by the sample.
  podMonitoring:
    enabled: true
  # It also evaluates the alerts. They cover the whole cluster, so turn this off in any second release.
  clusterRules:
    enabled: true

# The permissions for `tpuguard slice` and `tpuguard fleet`. A cluster's admin has them already.
sliceRole:
  create: true
  # Nobody else gets them until you list them:
  # subjects: [{kind: Group, name: oncall@example.com}]

# Two separate node conditions. We leave both off, since each lets the agents patch any node's status, and outlives an
# uninstall. The alerts and the Events report the same faults without them.
# kubernetes:
#   # VbarAgentUnhealthy is about Google's vBAR agent: it has lately crashed or given corrupt data, or is short of memory.
#   nodeCondition: true
#   # TPUHostUnhealthy is about the host: it cannot take a job, as when a chip is missing. A scheduler or a repair
#   # tool can act on it.
#   hostCondition: true
