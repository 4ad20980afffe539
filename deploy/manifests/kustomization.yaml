# Name your image in an overlay: images: [{name: tpuguard, newName: REGISTRY/tpuguard}]
# Do not set `namespace`: it would also move the Role for Events, which must stay in default.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - tpuguard.yaml
