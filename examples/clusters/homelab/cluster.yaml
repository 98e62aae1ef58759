# yaml-language-server: $schema=../../cluster.schema.json
apiVersion: gitopsctl/v1
kind: Cluster
extends: [../../shared/talos.yaml]

talos:
  secrets: secrets.yaml
vip:
  address: 192.0.2.10
  interface: eth0

vars:
  timeServer: time.example.com
secretVars: vars.yaml

rollout:
  windows:
    - {days: [Sat, Sun], start: "02:00", end: "06:00", timeZone: Europe/Berlin}

defaults:
  nameservers: [192.0.2.53]
  patches:
    - patches/registry.yaml

controlPlanes:
  patches:
    - cluster:
        etcd:
          advertisedSubnets: [192.0.2.0/24]

workers:
  kubelet:
    extraArgs:
      max-pods: 250

groups:
  storage:
    installDisk: /dev/nvme0n1
    kernelModules:
      - {name: dm_thin_pool}
    labels:
      example.com/storage: "true"

nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
  - {name: cp2, address: 192.0.2.12, role: controlplane}
  - {name: cp3, address: 192.0.2.13, role: controlplane}
  - {name: worker1, address: 192.0.2.21, role: worker}
  - name: worker2
    address: 192.0.2.22
    role: worker
    groups: [storage]
    interfaces:
      - {name: eth0, dhcp: true}
      - {name: eth1, mtu: 9000, addresses: [198.51.100.22/24]}
