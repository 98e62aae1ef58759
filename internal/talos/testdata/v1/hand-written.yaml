# A config as a person writes one: each of its spellings has a part in the digest.
kind: LinkConfig
apiVersion: v1alpha1
name: eth1
mtu: 9000
addresses: [{address: 192.0.2.11/24}]
---
version: v1alpha1
machine:
  type: controlplane
  token: abcdef.0123456789abcdef
  env: {}
  certSANs: []
  nodeLabels: &labels {rack: a, zone: "1"}
  nodeAnnotations: *labels
  sysctls: {vm.max_map_count: 262144}
  time: {bootTimeout: 2m}
  kubelet:
    extraArgs: {max-pods: 110, rotate-server-certificates: true}
    extraConfig: {ratio: 0.50, mask: 0x1F, enabled: True, nothing: ~, since: 2026-01-02}
    extraMounts: [{destination: /var/data, type: bind, source: /var/data, options: [bind, rw]}]
  files:
    - {path: /var/etc/motd, op: create, permissions: 0o644, content: "welcome\n"}
  network:
    nameservers: [192.0.2.53]
    interfaces:
      - {interface: eth0, dhcp: true, vip: {ip: 192.0.2.10}}
      - {deviceSelector: {physical: true}, vlans: [{vlanId: 7, addresses: [198.51.100.7/24]}]}
  kernel: {modules: [{name: br_netfilter}, {name: nbd, parameters: [nbds_max=8]}]}
  registries: {mirrors: {docker.io: {endpoints: ["https://mirror.example.test"]}}}
  install: {disk: /dev/sda, extraKernelArgs: []}
  features: {}
  aFieldOfALaterTalos: {size: 1}
cluster:
  controlPlane: {endpoint: "https://192.0.2.10:6443"}
  apiServer:
    admissionControl:
      - {name: PodSecurity, configuration: {kind: PodSecurityConfiguration, defaults: {enforce: baseline}}}
  etcd: {extraArgs: {election-timeout: 5000}}
  proxy: {}
  extraManifests: ["https://example.test/b.yaml", "https://example.test/a.yaml"]
  inlineManifests:
    - name: web
      contents: |
        # A comment inside a manifest.
        {apiVersion: v1, kind: Namespace, metadata: {name: web}}
---
apiVersion: v1alpha1
kind: AKindOfALaterTalos
name: later
defaults: &defaults {size: 010, enabled: yes}
items:
  - {<<: *defaults, name: one}
