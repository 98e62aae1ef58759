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
    network:
        hostname: w1
        interfaces:
            - interface: eth0
              addresses:
                - 192.0.2.21/24
              routes:
                - network: 0.0.0.0/0
                  gateway: 192.0.2.1
              dhcp: false
            - interface: eth1
              mtu: 9000
              dhcp: true
        nameservers:
            - 192.0.2.53
    install:
        disk: /dev/sda
        image: factory.talos.dev/metal-installer-secureboot/9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c:v1.11.2
        wipe: false
    env:
        https_proxy: http://proxy.example.test:3128
        no_proxy: localhost,127.0.0.1,192.0.2.21,cp1.example.test,192.0.2.10,10.244.0.0/16,10.96.0.0/12,.svc,.cluster.local
    sysctls:
        vm.swappiness: "10"
    registries:
        mirrors:
            docker.io:
                endpoints:
                    - https://mirror.example.test
                    - https://second.example.test
            ghcr.io:
                endpoints:
                    - https://mirror.example.test
    features:
        rbac: true
        stableHostname: true
        apidCheckExtKeyUsage: true
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
    kernel:
        modules:
            - name: drbd
              parameters:
                - a=b
    nodeLabels:
        zone: a
    nodeAnnotations:
        rack: w1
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
    ca:
        crt: azhzLWNydA==
        key: ""
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
