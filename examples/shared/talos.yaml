# yaml-language-server: $schema=../cluster.schema.json
# What the Talos clusters of this fleet have in common. Paths are relative to this file.
talos:
  version: v1.12.6
  contract: v1.12
kubernetes:
  version: v1.33.7

gatewayAPI:
  version: v1.3.0
cilium:
  version: 1.18.11
  valuesFiles: [cilium-values.yaml]

defaults:
  installDisk: /dev/sda
  schematic:
    customization:
      systemExtensions:
        officialExtensions: [siderolabs/iscsi-tools]
  kubelet:
    extraArgs:
      max-pods: 150
  labels:
    topology.kubernetes.io/region: ${{ cluster.name }}
  patches:
    - patches/time.yaml
