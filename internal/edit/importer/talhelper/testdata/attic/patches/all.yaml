# yaml-language-server: $schema=talos.json
machine:
  udev:
    rules: [global]

  # The fat image has the iSCSI tools.
  kubelet:
    image: ghcr.io/siderolabs/kubelet:v${kubernetesVersion}-fat
    extraConfig:
      maxPods: ${MAX_PODS:-150}
