apiVersion: v2
name: tpuguard
description: A TPU metrics agent that does not race with device resets
type: application
version: 0.3.0
appVersion: "0.3.0"
# For the appArmorProfile field. The -0 admits versions such as 1.30.5-gke.1.
kubeVersion: ">=1.30.0-0"
keywords: [tpu, gke, prometheus, monitoring]
