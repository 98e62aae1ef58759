version: v1alpha1
debug: false
persist: true
machine:
    type: controlplane
    token: trustd-token
    ca:
        crt: b3MtY3J0
        key: b3Mta2V5
    certSANs:
        - cp1.example.test
    env:
        https_proxy: http://proxy.example.test:3128
        no_proxy: localhost,127.0.0.1,192.0.2.21,cp1.example.test,192.0.2.10,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local
    features:
        diskQuotaSupport: true
cluster:
    token: abcdef.0123456789abcdef
    etcd:
        ca:
            crt: ZXRjZC1jcnQ=
            key: ZXRjZC1rZXk=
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
    image: factory.talos.dev/metal-installer/376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba:v1.14.2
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
hostname: cp1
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
    node-role.kubernetes.io/control-plane: ""
    node.kubernetes.io/exclude-from-external-load-balancers: ""
    zone: a
annotations:
    rack: cp1
taints:
    dedicated: infra:NoSchedule
    node-role.kubernetes.io/control-plane: NoSchedule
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
issuingCA:
    cert: azhzLWNydA==
    key: azhzLWtleQ==
---
apiVersion: v1alpha1
kind: KubePrismConfig
port: 7445
---
apiVersion: v1alpha1
kind: KubeAggregatorCAConfig
issuingCA:
    cert: YWdnLWNydA==
    key: YWdnLWtleQ==
---
apiVersion: v1alpha1
kind: KubeAdmissionControlConfig
name: PodSecurity
configuration:
    apiVersion: pod-security.admission.config.k8s.io/v1alpha1
    defaults:
        audit: restricted
        audit-version: latest
        enforce: baseline
        enforce-version: latest
        warn: restricted
        warn-version: latest
    exemptions:
        namespaces:
            - kube-system
        runtimeClasses: []
        usernames: []
    kind: PodSecurityConfiguration
---
apiVersion: v1alpha1
kind: KubeAuditPolicyConfig
configuration:
    apiVersion: audit.k8s.io/v1
    kind: Policy
    rules:
        - level: Metadata
---
apiVersion: v1alpha1
kind: KubeAuthenticationConfig
configuration:
    anonymous:
        conditions:
            - path: /livez
            - path: /readyz
            - path: /healthz
        enabled: true
    jwt: []
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: node
type: Node
---
apiVersion: v1alpha1
kind: KubeAuthorizerConfig
name: rbac
type: RBAC
---
apiVersion: v1alpha1
kind: KubeEtcdEncryptionConfig
config:
    resources:
        - providers:
            - secretbox:
                keys:
                    - name: key2
                      secret: secretbox-key
          resources:
            - secrets
---
apiVersion: v1alpha1
kind: KubeServiceAccountConfig
issuer:
    privateKey: c2Eta2V5
    issuerURL: https://192.0.2.10:6443
---
apiVersion: v1alpha1
kind: KubeAPIServerConfig
image: registry.k8s.io/kube-apiserver:v1.32.1
certExtraSANs:
    - 192.0.2.10
---
apiVersion: v1alpha1
kind: KubeControllerManagerConfig
image: registry.k8s.io/kube-controller-manager:v1.32.1
---
apiVersion: v1alpha1
kind: KubeSchedulerConfig
image: registry.k8s.io/kube-scheduler:v1.32.1
config: {}
---
apiVersion: v1alpha1
kind: KubeProxyConfig
image: registry.k8s.io/kube-proxy:v1.32.1
config: {}
---
apiVersion: v1alpha1
kind: KubeFlannelCNIConfig
backendType: vxlan
backendPort: 4789
---
apiVersion: v1alpha1
kind: KubeCoreDNSConfig
enabled: true
---
apiVersion: v1alpha1
kind: KubeExternalManifestConfig
name: gateway-api
url: https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.3.0/standard-install.yaml
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 192.0.2.10
link: eth0
