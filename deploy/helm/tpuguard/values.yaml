# These are the defaults. values-gke.yaml has what we recommend on top of them.
# As a dependency, the chart also takes `enabled`, for the parent's `condition`.

image:
  # Required. No image is published: build the Dockerfile and push it, as in REGISTRY/tpuguard.
  repository: ""
  # Empty means the chart's appVersion. Quote one such as 1.0 or 010, which YAML would read as 1 or 8.
  tag: ""
  # A tag such as 0.1.0 is refused, since the chart cannot run that release. Set this if the number is your own.
  allowOldTag: false
  # sha256:... Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# As in [{name: my-secret}]. Empty means a parent chart's global.imagePullSecrets, or else the service account's.
imagePullSecrets: []
# The DaemonSet's name. Empty means the release's, with -tpuguard added if it lacks that word. Keep the word, by
# which the rules know the scrape job of an agent that has never answered.
fullnameOverride: ""
# The agents' namespace, which must exist. Empty means the release's. As a dependency of a chart that lives elsewhere,
# set tpuguard, where tpuguard-job looks by default. Then run `helm test` without --logs, which looks in the release's.
namespaceOverride: ""

# default: sees the processes that hold the chips, through the host's /proc.
# minimal: no /proc, no capability and not root. It follows pods instead, and so sees a job's end later.
# restricted: as minimal, with no host mount and no vBAR read. It passes the Pod Security Standard restricted.
profile: default
# vbar, libtpu (needs an image built with WITH_LIBTPU=true), device-plugin or fake.
# Under the restricted profile, vbar means device-plugin.
backend: vbar
# The least time from the end of one read to the start of the next.
interval: 30s
# How long the host must be unchanged before a read.
settle: 60s
# Allow an interval or settle time under 10s. For test nodes.
allowFastPolling: false
# Also read idle and partly held hosts, which is less safe.
allowIdleReads: false
# Make no read, and count those that would have been made: the safe first install.
observeOnly: false
# The health score, from 1 to 10, at which the agent calls a link between chips bad. 11 means never.
# The Prometheus rule has a score of its own, under monitoring.alerts.
badLinkScore: 1

kubernetes:
  # false: no token and no RBAC, and so no workload names, pause or Events. Duty cycle and HBM bytes then
  # come only from jobs on the host's network, and an upgrade of the vBAR agent counts as a crash.
  enabled: true
  # Events on the Node for a vBAR agent crash, corruption, unguarded collectors and faults of the host.
  events: true
  # The node condition VbarAgentUnhealthy, for a vBAR agent that is in trouble. It outlives an uninstall.
  nodeCondition: false
  # The node condition TPUHostUnhealthy, for a host that cannot take a job. A scheduler or a repair tool may act
  # on it. It outlives an uninstall too.
  hostCondition: false
  # Pod labels to export on tpu_workload_info and to count chip-hours by, as in [kueue.x-k8s.io/queue-name].
  # That one becomes label_kueue_x_k8s_io_queue_name.
  podLabels: []
  # In these namespaces, an unguarded collector's own pod gets an Event that says how to make it safe.
  # They must exist, since each gets a Role.
  podEventNamespaces: []

gateway:
  # Serve other collectors on the node, at the socket gateway.sock in socketDir. Under the restricted profile: at
  # port 10432 of the pod. Jobs do not need this: they use the Service below.
  enabled: false
  # A folder of its own, since the agent's group is given write access to it.
  socketDir: /var/run/tpuguard
  service:
    # The Service tpuguard-gateway, which leads each pod to the agent of its own node, with no host mount:
    # port 10433 for tpuguard-job, and 10432 for the gateway. It does not need gateway.enabled.
    enabled: false
    # One Service serves every release in its namespace. Set false in all of them but one.
    create: true

# Each is a MutatingAdmissionPolicy: Kubernetes 1.36, or 1.34 with that API turned on. They act on new pods only.
admission:
  # Sets WANDB_LIBTPU_PATH and MLRUN_SKIP_LIBTPU in TPU pods, so that W&B, and ML Diagnostics from 1.0.4, make no
  # vBAR read. The second is left out where it would give ML Diagnostics several masters, as in a multislice JobSet.
  collectors:
    enabled: false
    # They must exist, since each gets ConfigMaps for its containers with envFrom.
    namespaces: []
    # Cover every other namespace too. There, a container with envFrom is left as it is. Kubernetes' and GKE's own
    # namespaces, and exceptNamespaces, are then left out even if they are listed above.
    allNamespaces: false
    exceptNamespaces: []
  # Raises the memory limit of the container vbar-control-agent. This changes pods that Google manages.
  # `tpuguard headroom` does the same for pods that already run.
  headroom:
    enabled: false
    # In whole Mi or Gi, up to 16Gi. A higher limit is left alone.
    memory: 512Mi
    # Limits for other containers of that pod, as in {tpu-device-plugin: 512Mi, sidecar-log-collector: 128Mi}.
    containers: {}
    # Where the vBAR agent's pods are. Under the DRA driver, name its namespace.
    namespaces: [kube-system]

rbac:
  create: true
serviceAccount:
  create: true
  # Empty means the DaemonSet's name.
  name: ""
  annotations: {}

# What an operator needs for `tpuguard slice`: to list nodes, pods, Events, Jobs and JobSets, and to get
# pods/proxy in this namespace.
sliceRole:
  create: false
  # Who gets it, as in [{kind: Group, name: oncall@example.com}]. A ServiceAccount needs its namespace too.
  subjects: []

# Folders of the node, mounted read-only in the sensor. "" leaves out cgroup, podLogs or vbarSocketDir.
# The minimal profile mounts only sys and vbarSocketDir, and the restricted profile none.
hostPaths:
  sys: /sys
  proc: /proc
  # For the vBAR agent's memory.
  cgroup: /sys/fs/cgroup
  # For the device plugin's checksum errors.
  podLogs: /var/log/pods
  # Made if it is missing. With no socket in it, the sensor uses port 8353 of the node.
  vbarSocketDir: /var/run/tpu-plugin

# For each container, laid over the defaults. The agent requests 10m CPU and 64Mi, and the sensor 10m and 40Mi
# (256Mi with libtpu). Each has a limit of 160Mi (512Mi with libtpu), and under the restricted profile of 1 CPU.
resources: {}

# Each container's `resources` is laid over the above. Each security context is laid over the profile's, field by
# field, and null drops a field. Where the profile sets a container's field, the pod's does not reach it.
# The agent is user 10431. The default profile's sensor must stay root, with its two capabilities, and is AppArmor-unconfined.
# In the other profiles it is user 10430.
podSecurityContext: {}
agent:
  resources: {}
  securityContext: {}
# The libtpu SDK runs here.
sensor:
  resources: {}
  securityContext: {}
# The init container of gateway.enabled.
gatewayFolder:
  securityContext: {}
# The pod of `helm test`.
test:
  securityContext: {}

# As in {cloud.google.com/gke-nodepool: POOL}. Autopilot refuses that key: use cloud.google.com/gke-tpu-topology.
nodeSelector: {}
# --set affinity=null runs on every node, as when trying backend=fake without TPUs.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: cloud.google.com/gke-tpu-accelerator
              operator: Exists
tolerations:
  - operator: Exists
# On GKE, a system-* class outside kube-system needs a ResourceQuota.
priorityClassName: ""
# How many nodes an update may leave without a ready agent: a number or a percentage.
maxUnavailable: 10%

# On every object and pod.
extraLabels: {}
# On the agents' pods alone, where extraLabels has no such key. To export the labels of jobs' pods, see kubernetes.podLabels.
podLabels: {}
podAnnotations: {}
daemonsetAnnotations: {}
# Arguments and values are passed as written: $(NAME) is not expanded.
# Each flag goes to the container that takes it.
extraArgs: []
# For both containers, as in [{name: TPUGUARD_RUNTIME_HISTOGRAMS, value: "true"}]. valueFrom works too.
extraEnv: []
extraVolumes: []
# One under /host goes to the sensor, a Secret or a projected volume to the agent, and any other to both.
# The agent's user must be able to read its own.
extraVolumeMounts: []

tls:
  # Serve the metrics port over HTTPS. A renewed certificate needs no restart. Clients are not authenticated.
  enabled: false
  # A Secret with tls.crt and tls.key, in the agents' namespace.
  secretName: ""
  # The rest is for the monitors below. Pods are scraped by IP, so name a host that the certificate lists.
  serverName: tpuguard
  # A Secret with ca.crt. Empty means secretName. Managed Prometheus's collector needs a Role of your making to get,
  # list and watch it, so keep the CA in a Secret of its own, away from the key.
  caSecretName: ""
  insecureSkipVerify: false

networkPolicy:
  # Limits who can reach the agent.
  enabled: false
  # The peers that may scrape, and call the restricted profile's gateway. The pod of `helm test` always may.
  # Managed Prometheus runs in gmp-system, and on Autopilot in gke-gmp-system.
  from:
    - namespaceSelector:
        matchExpressions:
          - key: kubernetes.io/metadata.name
            operator: In
            values: [gmp-system, gke-gmp-system, monitoring]
  # The peers that may call the two ports of gateway.service, and no other. By default, every pod.
  jobs:
    - namespaceSelector: {}
  # Admit the API server's pod proxy to the metrics port, for the commands slice, fleet and headroom.
  apiProxy:
    enabled: false
    # Where its calls come from. Empty means GKE's Konnectivity agents. Without those, give the control plane's
    # addresses, as in [{ipBlock: {cidr: 172.16.0.0/28}}].
    from: []
  # Also limit what the pod can reach. Each list of peers narrows its ports, and an empty one means any address.
  egress:
    enabled: false
    # Ports 443 and 6443.
    apiServer: []
    # The device plugin's port 2112 and, except under the restricted profile, the vBAR agent's 8353.
    nodes: []
    # The jobs' metrics ports, 8431 to 8438.
    jobs: []
    # Whole egress rules, as for a job whose metrics are on other ports.
    extra: []

# Pick one way to scrape: each more stores every sample again.
monitoring:
  # A scrape never causes a read. The rules and dashboards go by this too, so set it even if your own job scrapes.
  interval: 30s
  # At most the interval. Empty leaves it to Prometheus.
  scrapeTimeout: ""
  # On the monitor objects, for a Prometheus that selects them by label.
  labels: {}
  # Google's managed Prometheus.
  podMonitoring:
    enabled: false
    # As in [{action: drop, sourceLabels: [__name__], regex: "tpu_hlo_.*"}]. Keep the series that the rules read.
    metricRelabelings: []
  # The Prometheus Operator. `relabelings` follow the chart's own, which adds the label `node`.
  podMonitor:
    enabled: false
    relabelings: []
    metricRelabelings: []
  serviceMonitor:
    enabled: false
    relabelings: []
    metricRelabelings: []
  # prometheus.io/* annotations on the pods. Your scrape job must add the label `node`.
  annotations: false

  # The alert and recording rules, for the Operator or for managed Prometheus. They cover the whole cluster, so
  # turn them on in one release only.
  prometheusRule:
    enabled: false
  clusterRules:
    enabled: false
  rules:
    # How often they are evaluated: under 5m.
    interval: 30s
    # Where your copy of the runbook is. Each alert adds its own #section.
    runbookUrl: docs/runbook.md
    # Record each workload's mean duty cycle, for an autoscaler. It reads a series for every chip.
    autoscaling: false

  # for: how long the fault must last. window: how long one event keeps its alert firing; at least two scrapes.
  # The rules see a series for two intervals and 15s after it ends, so keep `for` above that.
  # Each also takes `severity` and `labels`, as in {severity: critical, labels: {team: ml}}.
  alerts:
    VbarAgentCrashed: {enabled: true, window: 15m}
    # Anonymous memory as a share of the limit.
    VbarAgentMemoryHigh: {enabled: true, for: 2m, ratio: 0.9}
    ChecksumError: {enabled: true, window: 15m, count: 1}
    UnguardedCollector: {enabled: true, for: 10m}
    # It fires with the agent's own alert, after 20 intervals. Those count towards `for`, so a short one adds nothing.
    MetricsHeld: {enabled: true, for: 1m}
    SensorDown: {enabled: true, for: 10m}
    AgentBlind: {enabled: true, for: 10m}
    AgentMissing: {enabled: true, for: 15m}
    JobUsesGateway: {enabled: true, window: 15m}
    # The agent has already waited for these five, or the job's runtime has. Each takes a `for`.
    JobHung: {enabled: true}
    SliceError: {enabled: true}
    JobStopped: {enabled: true, for: 2m}
    VbarAgentMissing: {enabled: true}
    LeftoverHolder: {enabled: true, for: 2m}
    # The mean TensorCore utilisation is below the ratio. Keep `for` above your longest checkpoint.
    SliceStalled: {enabled: true, for: 15m, ratio: 0.01}
    # A JobSet, Job or Slurm job has had its chips this long with no work. Keep `for` above your longest start.
    JobNeverBusy: {enabled: true, for: 1h}
    ChipUnbound: {enabled: true, for: 10m}
    ChipMissing: {enabled: true, for: 10m}
    NoChips: {enabled: true, for: 10m}
    # The least score that fires, from 1 to 10.
    IciLinkUnhealthy: {enabled: true, for: 10m, score: 1}
    ChipThrottled: {enabled: true, for: 15m, score: 1}
    # Every chip's TensorCore utilisation is below the ratio. Off, since a quiet model server looks the same.
    ChipsHeldIdle: {enabled: false, for: 2h, ratio: 0.01}
    # These two need `grants`. The ratio is the cores present as a share of those granted.
    GrantNearLimit: {enabled: true, for: 15m, ratio: 0.9}
    OutsideGrants: {enabled: true, for: 10m}

  # Your TPU API quota, which is by zone. GKE's regional quota is another. Spot and flex-start count as
  # preemptible. For example:
  #   - {type: v2-8, count: 100, zone: us-central1-f, preemptible: true}
  grants: []
  # Leave reserved TPUs out: they then fill no grant, and are not outside the grants either.
  grantsIgnoreReserved: false

  # A ConfigMap for Grafana's sidecar. The dashboards need the rules.
  dashboards:
    enabled: false
    # Empty means the release's.
    namespace: ""
    # What the sidecar looks for.
    labels: {grafana_dashboard: "1"}
    # As in {grafana_folder: TPU}.
    annotations: {}
