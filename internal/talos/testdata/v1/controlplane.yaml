version: v1alpha1
debug: false
persist: true
machine:
    type: controlplane
    token: mh6gl9.723arhp78cwqg29c
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQekNCOHFBREFnRUNBaEVBd0NWeE9OZEQxN2JEa1EzNThOeUlRekFGQmdNclpYQXdFREVPTUF3R0ExVUUKQ2hNRmRHRnNiM013SGhjTk1qWXhNakk1TVRBeU1qUXpXaGNOTXpZeE1qSTJNVEF5TWpReldqQVFNUTR3REFZRApWUVFLRXdWMFlXeHZjekFxTUFVR0F5dGxjQU1oQVBQV1JUT3RFQzh1K2ZuajJyMFV4L3VIWU92WjA3V1Jha01xCnhneSthNjFLbzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSEF3RUcKQ0NzR0FRVUZCd01DTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3SFFZRFZSME9CQllFRkZ6L1VWZ2JkUkxPdHF6UAp1SXBuV0xQTjBmZnRNQVVHQXl0bGNBTkJBTjI4a1lWNDdQOEFCSnQySGdhQ1BDNzExM2czSldJZUk5TGtRODM5CnN3SVlXVFJjZEdDTkhGV1hLM2lVVSs5R2VDNXJyUno1V2t2ZmE4RS9aVXI3UUFZPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: LS0tLS1CRUdJTiBFRDI1NTE5IFBSSVZBVEUgS0VZLS0tLS0KTUM0Q0FRQXdCUVlESzJWd0JDSUVJSFNrV05nd0ZHemxmejJKRE1QNnoyZTJUK2dKeFdTd3l6Rm1NNS9IOWIvWQotLS0tLUVORCBFRDI1NTE5IFBSSVZBVEUgS0VZLS0tLS0K
    certSANs: []
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.34.3
        defaultRuntimeSeccompProfileEnabled: true
        disableManifestsDirectory: true
    network: {}
    install:
        disk: /dev/vda
        image: ghcr.io/siderolabs/installer:v1.12.6
        wipe: false
        grubUseUKICmdline: true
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
cluster:
    id: EKE0B2JCj6XeZXbzY71uHv9I_FGiYol1kHZfzF3vapQ=
    secret: TDMgpHKVPUKJq21X2nMZu5aGdrtDZcUB3lvqlF5vHuo=
    controlPlane:
        endpoint: https://127.180.147.10:6443
    clusterName: lab
    network:
        cni:
            name: none
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: olu07s.tusb5xam3kh2hpc6
    secretboxEncryptionSecret: JJVFchBaRL+OG3oAfC1IiZ8UTxXh90KuLQ/fBltMwOY=
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpVENDQVMrZ0F3SUJBZ0lRREhwc3BnVTIwVzZ3UU13UmdMdWtVekFLQmdncWhrak9QUVFEQWpBVk1STXcKRVFZRFZRUUtFd3ByZFdKbGNtNWxkR1Z6TUI0WERUSTJNVEl5T1RFd01qSTBNMW9YRFRNMk1USXlOakV3TWpJMApNMW93RlRFVE1CRUdBMVVFQ2hNS2EzVmlaWEp1WlhSbGN6QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VICkEwSUFCQzBUcEdMVGd0VFIwYmc4aEF0MTU5TGQ4Vmt2RDRyTml1M2gxS2hZUG0vWHhXLzEvNnFaaHhqOXNOVmYKZk1wRXQ1TUNsR2pNK1Bpc04wTWE4UWx0Q2YrallUQmZNQTRHQTFVZER3RUIvd1FFQXdJQ2hEQWRCZ05WSFNVRQpGakFVQmdnckJnRUZCUWNEQVFZSUt3WUJCUVVIQXdJd0R3WURWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFCkZnUVVBNFFtTVZNYmRLSTErd0p6OUhZTUFwMGc1bXd3Q2dZSUtvWkl6ajBFQXdJRFNBQXdSUUlnVkVITU03OGMKTWQyTS9WcnYzMVR3cS94UXVKVXRGQlVDWDVkSWpiSjA5K3NDSVFDRU10aDJYSzdZMG5URVhwbHRWdXNmUDU5MQpWYkxPNTNUVS92RGNjL3l1dWc9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUZPc2pHSldLVzhBYWhZZlpZRVdmSGRNOWVVL0tIRzBnQUN4MTVVRUpXY3VvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFTFJPa1l0T0MxTkhSdUR5RUMzWG4wdDN4V1M4UGlzMks3ZUhVcUZnK2I5ZkZiL1gvcXBtSApHUDJ3MVY5OHlrUzNrd0tVYU16NCtLdzNReHJ4Q1cwSi93PT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    aggregatorCA:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJZVENDQVFhZ0F3SUJBZ0lSQUxRVnAzMWdWQ1plWkhLZ1VvL0l1OVl3Q2dZSUtvWkl6ajBFQXdJd0FEQWUKRncweU5qRXlNamt4TURJeU5ETmFGdzB6TmpFeU1qWXhNREl5TkROYU1BQXdXVEFUQmdjcWhrak9QUUlCQmdncQpoa2pPUFFNQkJ3TkNBQVJYQmc5Z0gvZjFvS2o2RmxUWnlsdTk4OCtnZEw1N3IwT0dpVXJ4VWRlelFqMDFNeWdsCnZVeHpzczQwK3dwVi9WZ1pWZGloalN3RHNlT015a245cUJqMW8yRXdYekFPQmdOVkhROEJBZjhFQkFNQ0FvUXcKSFFZRFZSMGxCQll3RkFZSUt3WUJCUVVIQXdFR0NDc0dBUVVGQndNQ01BOEdBMVVkRXdFQi93UUZNQU1CQWY4dwpIUVlEVlIwT0JCWUVGT2VNZWxPUlVtOHhxRG5vc3p6MW1WcHhFMG5GTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDCklRRGFRdDZGODM0YjhCNEM3YzVHczR6TFphd01pSUs4ZUtlMTF4a2VkN1Uvc2dJaEFNNFpkRkViMjFDSjFTMHcKKy9DcmorQmp1K0J1QUNHRkVwaUk4WlZPWHZhLwotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUd4dXR4RGFqRlhBbWtkNVFDazk1Qm1OeVpYMFNQU2Z3cWpWbEp6M3lvNm5vQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFVndZUFlCLzM5YUNvK2haVTJjcGJ2ZlBQb0hTK2U2OURob2xLOFZIWHMwSTlOVE1vSmIxTQpjN0xPTlBzS1ZmMVlHVlhZb1kwc0E3SGpqTXBKL2FnWTlRPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    serviceAccount:
        key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSUs1Y3BVYmNRUEZhYUxqYWYrTDlZS1RjOW40R2FJdVJYQmd6Wkh4SitKaW9vQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFUU5oalhGWnFKOTU1cW9qYldMOHVYRkJITm5lOEVrK0lDSkVucm5UekxrRjltMTNyNmhWbAozaml0MVV6WjlMeXJyZnhhWFFTOTBITng2VForQ1ltdUp3PT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    apiServer:
        image: registry.k8s.io/kube-apiserver:v1.34.3
        certSANs:
            - 127.180.147.10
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
        image: registry.k8s.io/kube-controller-manager:v1.34.3
    proxy:
        disabled: true
        image: registry.k8s.io/kube-proxy:v1.34.3
    scheduler:
        image: registry.k8s.io/kube-scheduler:v1.34.3
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
    etcd:
        ca:
            crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJmVENDQVNPZ0F3SUJBZ0lRTmgwcVlKWnVNTDdSS0JDaUtzMHo2akFLQmdncWhrak9QUVFEQWpBUE1RMHcKQ3dZRFZRUUtFd1JsZEdOa01CNFhEVEkyTVRJeU9URXdNakkwTTFvWERUTTJNVEl5TmpFd01qSTBNMW93RHpFTgpNQXNHQTFVRUNoTUVaWFJqWkRCWk1CTUdCeXFHU000OUFnRUdDQ3FHU000OUF3RUhBMElBQkU5L2dMQXNadjJRCitrbXJpb1FWMm82WG54dEJOVFZCbFV0UTlkbjNFdVB1SUxERjd4V3ZDVXROL2xmbklXcnVESXRGRGtucXVjbk4KSlBEVGY4SXRlM0NqWVRCZk1BNEdBMVVkRHdFQi93UUVBd0lDaERBZEJnTlZIU1VFRmpBVUJnZ3JCZ0VGQlFjRApBUVlJS3dZQkJRVUhBd0l3RHdZRFZSMFRBUUgvQkFVd0F3RUIvekFkQmdOVkhRNEVGZ1FVRHlhNG1xdmtrQnpHCmtKNnhHUm5lSlU2Nkk1SXdDZ1lJS29aSXpqMEVBd0lEU0FBd1JRSWdRQlpSek5HZlU3ZDhTNktqR0tyUXNSdmEKSTlLc1dtd1dZK3dxNzBsamJuRUNJUURReEYwR1NHdTFBTG8xMmdOOXJ4KzVsUU0vOHlwdzBEL0lMVVVaMTFZOQpIZz09Ci0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
            key: LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0tCk1IY0NBUUVFSU5kWFNXWUJnS1NmYXhOejhEM2dvZ3VwT0c0aEN2RUhENkRZamVUNGxVdzJvQW9HQ0NxR1NNNDkKQXdFSG9VUURRZ0FFVDMrQXNDeG0vWkQ2U2F1S2hCWGFqcGVmRzBFMU5VR1ZTMUQxMmZjUzQrNGdzTVh2RmE4SgpTMDMrVitjaGF1NE1pMFVPU2VxNXljMGs4Tk4vd2kxN2NBPT0KLS0tLS1FTkQgRUMgUFJJVkFURSBLRVktLS0tLQo=
    inlineManifests:
        - name: cilium-install
          contents: |
            apiVersion: v1
            kind: ServiceAccount
            metadata:
              name: cilium-install
              namespace: kube-system
            ---
            apiVersion: rbac.authorization.k8s.io/v1
            kind: ClusterRoleBinding
            metadata:
              name: cilium-install
            roleRef:
              apiGroup: rbac.authorization.k8s.io
              kind: ClusterRole
              name: cluster-admin
            subjects:
            - kind: ServiceAccount
              name: cilium-install
              namespace: kube-system
            ---
            apiVersion: v1
            kind: Secret
            metadata:
              labels:
                gitopsctl/cilium: install
              name: cilium-install
              namespace: kube-system
            stringData:
              values.yaml: |
                cgroup:
                  autoMount:
                    enabled: false
                  hostRoot: /sys/fs/cgroup
                envoy:
                  rollOutPods: true
                ipam:
                  mode: kubernetes
                k8sServiceHost: localhost
                k8sServicePort: 7445
                kubeProxyReplacement: true
                operator:
                  replicas: 1
                  rollOutPods: true
                rollOutCiliumPods: true
                routingMode: tunnel
                securityContext:
                  capabilities:
                    ciliumAgent:
                    - CHOWN
                    - KILL
                    - NET_ADMIN
                    - NET_RAW
                    - IPC_LOCK
                    - SYS_ADMIN
                    - SYS_RESOURCE
                    - DAC_OVERRIDE
                    - FOWNER
                    - SETGID
                    - SETUID
                    cleanCiliumState:
                    - NET_ADMIN
                    - SYS_ADMIN
                    - SYS_RESOURCE
                tunnelProtocol: vxlan
            ---
            apiVersion: batch/v1
            kind: Job
            metadata:
              labels:
                gitopsctl/cilium: install
              name: cilium-install
              namespace: kube-system
            spec:
              backoffLimit: 10
              template:
                metadata: {}
                spec:
                  affinity:
                    nodeAffinity:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        nodeSelectorTerms:
                        - matchExpressions:
                          - key: node-role.kubernetes.io/control-plane
                            operator: Exists
                  containers:
                  - command:
                    - cilium
                    - install
                    - --version
                    - 1.18.6
                    - --values
                    - /etc/cilium-install/values.yaml
                    env:
                    - name: KUBERNETES_SERVICE_HOST
                      valueFrom:
                        fieldRef:
                          apiVersion: v1
                          fieldPath: status.podIP
                    - name: KUBERNETES_SERVICE_PORT
                      value: "6443"
                    - name: HOME
                      value: /tmp
                    image: quay.io/cilium/cilium-cli:v0.19.7
                    name: cilium
                    resources: {}
                    terminationMessagePolicy: FallbackToLogsOnError
                    volumeMounts:
                    - mountPath: /etc/cilium-install
                      name: values
                      readOnly: true
                    - mountPath: /tmp
                      name: home
                  dnsPolicy: Default
                  hostNetwork: true
                  priorityClassName: system-cluster-critical
                  restartPolicy: Never
                  serviceAccountName: cilium-install
                  tolerations:
                  - operator: Exists
                  volumes:
                  - name: values
                    secret:
                      secretName: cilium-install
                  - emptyDir: {}
                    name: home
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: cp1
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: 127.180.147.10
link: eth0
