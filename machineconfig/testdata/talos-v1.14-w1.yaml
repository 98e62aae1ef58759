version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: trustd-token
    ca:
        crt: b3MtY3J0
        key: ""
    certSANs: []
    env:
        https_proxy: http://proxy.example.test:3128
        no_proxy: localhost,127.0.0.1,192.0.2.21,cp1.example.test,192.0.2.10,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local
    features:
        diskQuotaSupport: true
cluster:
    token: abcdef.0123456789abcdef
---
apiVersion: v1alpha1
kind: DiscoveryServiceConfig
name: default
endpoint: https://discovery.talos.dev/
---
apiVersion: v1alpha1
kind: DiscoveryIdentityConfig
clusterID: cluster-id
clusterSecret: cluster-secret
---
apiVersion: v1alpha1
kind: UnattendedInstallConfig
installer:
    image: factory.talos.dev/metal-installer-secureboot/9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c:v1.14.2
provisioning:
    diskSelector:
        match: disk.dev_path == "/dev/sda"
    wipe: false
---
apiVersion: v1alpha1
kind: ResolverConfig
nameservers:
    - address: 192.0.2.53
hostDNS:
    enabled: true
    forwardKubeDNSToHost: true
---
apiVersion: v1alpha1
kind: SysctlConfig
params:
    vm.swappiness: "10"
---
apiVersion: v1alpha1
kind: VolumeConfig
name: EPHEMERAL
mount:
    secure: true
---
apiVersion: v1alpha1
kind: FilesystemTrimConfig
interval: 168h0m0s
---
apiVersion: v1alpha1
kind: SecurityProfileConfig
workloadIsolation: true
---
apiVersion: v1alpha1
kind: RegistryMirrorConfig
name: docker.io
endpoints:
    - url: https://mirror.example.test
    - url: https://second.example.test
---
apiVersion: v1alpha1
kind: RegistryMirrorConfig
name: ghcr.io
endpoints:
    - url: https://mirror.example.test
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: w1
---
apiVersion: v1alpha1
kind: KubeClusterConfig
clusterName: c
endpoint: https://192.0.2.10:6443
---
apiVersion: v1alpha1
kind: KubeNodeConfig
nodeIP:
    validSubnets:
        - 192.0.2.0/24
labels:
    zone: a
annotations:
    rack: w1
---
apiVersion: v1alpha1
kind: KubeletConfig
image: ghcr.io/siderolabs/kubelet:v1.32.1
config:
    memoryThrottlingFactor: 0.8
    podPidsLimit: 1000000
extraArgs:
    max-pods: "250"
defaultRuntimeSeccompProfileEnabled: true
---
apiVersion: v1alpha1
kind: KubeNetworkConfig
dnsDomain: cluster.local
podSubnets:
    - 10.244.0.0/16
serviceSubnets:
    - 10.96.0.0/12
---
apiVersion: v1alpha1
kind: KubeAPIServerCAConfig
acceptedCAs:
    - azhzLWNydA==
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
---
apiVersion: v1alpha1
kind: LinkConfig
name: eth0
addresses:
    - address: 192.0.2.21/24
routes:
    - gateway: 192.0.2.1
---
apiVersion: v1alpha1
kind: LinkConfig
name: eth1
mtu: 9000
---
apiVersion: v1alpha1
kind: DHCPv4Config
name: eth1
---
apiVersion: v1alpha1
kind: KernelModuleConfig
name: drbd
parameters:
    - a=b
