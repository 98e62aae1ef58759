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
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.32.1
        extraArgs:
            max-pods: "250"
        extraConfig:
            memoryThrottlingFactor: 0.8
            podPidsLimit: 1000000
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 192.0.2.0/24
        disableManifestsDirectory: true
    install:
        disk: /dev/sda
        image: ghcr.io/siderolabs/installer:v1.13.2
        wipe: false
        grubUseUKICmdline: true
    env:
        https_proxy: http://proxy.example.test:3128
        no_proxy: localhost,127.0.0.1,192.0.2.21,cp1.example.test,192.0.2.10,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local
    sysctls:
        vm.swappiness: "10"
    features:
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
    nodeLabels:
        node.kubernetes.io/exclude-from-external-load-balancers: ""
        zone: a
    nodeAnnotations:
        rack: cp1
    nodeTaints:
        dedicated: infra:NoSchedule
cluster:
    id: cluster-id
    secret: cluster-secret
    controlPlane:
        endpoint: https://192.0.2.10:6443
    clusterName: c
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: abcdef.0123456789abcdef
    secretboxEncryptionSecret: secretbox-key
    ca:
        crt: azhzLWNydA==
        key: azhzLWtleQ==
    aggregatorCA:
        crt: YWdnLWNydA==
        key: YWdnLWtleQ==
    serviceAccount:
        key: c2Eta2V5
    apiServer:
        image: registry.k8s.io/kube-apiserver:v1.32.1
        certSANs:
            - 192.0.2.10
        admissionControl:
            - name: PodSecurity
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
        auditPolicy:
            apiVersion: audit.k8s.io/v1
            kind: Policy
            rules:
                - level: Metadata
    controllerManager:
        image: registry.k8s.io/kube-controller-manager:v1.32.1
    proxy:
        image: registry.k8s.io/kube-proxy:v1.32.1
    scheduler:
        image: registry.k8s.io/kube-scheduler:v1.32.1
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
    etcd:
        ca:
            crt: ZXRjZC1jcnQ=
            key: ZXRjZC1rZXk=
    extraManifests:
        - https://github.com/kubernetes-sigs/gateway-api/releases/download/v1.3.0/standard-install.yaml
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
kind: ResolverConfig
nameservers:
    - address: 192.0.2.53
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 192.0.2.10
link: eth0
