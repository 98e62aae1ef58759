version: v1alpha1
debug: false
persist: true
machine:
    type: worker
    token: mh6gl9.723arhp78cwqg29c
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQekNCOHFBREFnRUNBaEVBd0NWeE9OZEQxN2JEa1EzNThOeUlRekFGQmdNclpYQXdFREVPTUF3R0ExVUUKQ2hNRmRHRnNiM013SGhjTk1qWXhNakk1TVRBeU1qUXpXaGNOTXpZeE1qSTJNVEF5TWpReldqQVFNUTR3REFZRApWUVFLRXdWMFlXeHZjekFxTUFVR0F5dGxjQU1oQVBQV1JUT3RFQzh1K2ZuajJyMFV4L3VIWU92WjA3V1Jha01xCnhneSthNjFLbzJFd1h6QU9CZ05WSFE4QkFmOEVCQU1DQW9Rd0hRWURWUjBsQkJZd0ZBWUlLd1lCQlFVSEF3RUcKQ0NzR0FRVUZCd01DTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3SFFZRFZSME9CQllFRkZ6L1VWZ2JkUkxPdHF6UAp1SXBuV0xQTjBmZnRNQVVHQXl0bGNBTkJBTjI4a1lWNDdQOEFCSnQySGdhQ1BDNzExM2czSldJZUk5TGtRODM5CnN3SVlXVFJjZEdDTkhGV1hLM2lVVSs5R2VDNXJyUno1V2t2ZmE4RS9aVXI3UUFZPQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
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
    ca:
        crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJpVENDQVMrZ0F3SUJBZ0lRREhwc3BnVTIwVzZ3UU13UmdMdWtVekFLQmdncWhrak9QUVFEQWpBVk1STXcKRVFZRFZRUUtFd3ByZFdKbGNtNWxkR1Z6TUI0WERUSTJNVEl5T1RFd01qSTBNMW9YRFRNMk1USXlOakV3TWpJMApNMW93RlRFVE1CRUdBMVVFQ2hNS2EzVmlaWEp1WlhSbGN6QlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VICkEwSUFCQzBUcEdMVGd0VFIwYmc4aEF0MTU5TGQ4Vmt2RDRyTml1M2gxS2hZUG0vWHhXLzEvNnFaaHhqOXNOVmYKZk1wRXQ1TUNsR2pNK1Bpc04wTWE4UWx0Q2YrallUQmZNQTRHQTFVZER3RUIvd1FFQXdJQ2hEQWRCZ05WSFNVRQpGakFVQmdnckJnRUZCUWNEQVFZSUt3WUJCUVVIQXdJd0R3WURWUjBUQVFIL0JBVXdBd0VCL3pBZEJnTlZIUTRFCkZnUVVBNFFtTVZNYmRLSTErd0p6OUhZTUFwMGc1bXd3Q2dZSUtvWkl6ajBFQXdJRFNBQXdSUUlnVkVITU03OGMKTWQyTS9WcnYzMVR3cS94UXVKVXRGQlVDWDVkSWpiSjA5K3NDSVFDRU10aDJYSzdZMG5URVhwbHRWdXNmUDU5MQpWYkxPNTNUVS92RGNjL3l1dWc9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
        key: ""
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: worker1
