# An example Cluster Toolkit blueprint: one TPU partition whose nodes run tpuguard.
#
#   gcluster deploy deploy/slurm/blueprint.yaml --vars project_id=PROJECT
#
# Then install tpuguard in /opt/apps/tpuguard, which the controller shares with the nodes: prolog.sh
# lists the files. Until then jobs run as usual, without metrics.
blueprint_name: tpuguard-slurm

vars:
  project_id: # yours
  deployment_name: tpuguard-slurm
  region: us-central1
  zone: us-central1-f
  tpu_type: v2-8
  # Preemptible TPUs have a quota of their own.
  preemptible: true

deployment_groups:
  - group: primary
    modules:
      - id: network
        source: modules/network/vpc

      - id: tpu_nodeset
        source: community/modules/compute/schedmd-slurm-gcp-v6-nodeset-tpu
        use: [network]
        settings:
          name: tpu
          node_type: $(vars.tpu_type)
          tf_version: 2.14.0
          preemptible: $(vars.preemptible)
          preserve_tpu: false
          node_count_dynamic_max: 4

      - id: tpu_partition
        source: community/modules/compute/schedmd-slurm-gcp-v6-partition
        use: [tpu_nodeset]
        settings:
          partition_name: tpu
          # An exclusive node is deleted after each job, and its agent with it.
          exclusive: false

      - id: login
        source: community/modules/scheduler/schedmd-slurm-gcp-v6-login
        use: [network]

      - id: controller
        source: community/modules/scheduler/schedmd-slurm-gcp-v6-controller
        use: [network, tpu_partition, login]
        settings:
          # A TPU nodeset takes no startup script.
          prolog_scripts:
            - filename: tpuguard.sh
              source: $(ghpc_stage("prolog.sh"))
          # Every node reads this one file, so it suits nodesets of one zone and capacity type.
          controller_startup_script: |
            #!/bin/sh
            set -e
            capacity=on-demand
            if [ "$(vars.preemptible)" = true ]; then capacity=preemptible; fi
            mkdir -p /opt/apps/tpuguard
            cd /opt/apps/tpuguard
            echo "TPUGUARD_ZONE=$(vars.zone)" >tpuguard.env
            echo "TPUGUARD_CAPACITY_TYPE=$capacity" >>tpuguard.env
