version: v1alpha1
machine:
  type: controlplane
---
apiVersion: v1alpha1
kind: FilesystemTrimConfig
interval: 24h
---
apiVersion: v1alpha1
kind: SysctlConfig
params:
  vm.swappiness: 1
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: rbac
type: RBAC
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: node
type: Node
---
apiVersion: v1alpha1
kind: VolumeConfig
name: EPHEMERAL
provisioning:
  maxSize: 40GiB
trim:
  interval: 90m
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
  - address: 192.0.2.53
    protocol: DoT
    tlsServerName: dns.test
hostDNS:
  enabled: true
