# yaml-language-server: $schema=../../cluster.schema.json
apiVersion: gitopsctl/v1
kind: Cluster
labels:
  site: edge
after: [homelab]

k3s:
  version: v1.33.7+k3s1
  secrets: secrets.yaml
vip:
  address: 203.0.113.10

manifests:
  - name: cert-manager
    url: https://github.com/cert-manager/cert-manager/releases/download/v1.19.1/cert-manager.yaml
    waitFor:
      - {kind: Deployment, namespace: cert-manager, name: cert-manager-webhook}
  - name: issuer
    path: manifests/issuer.yaml

sync:
  policy: manual
rollout:
  workerConcurrency: 50%
  checks:
    - name: dns
      apiVersion: apps/v1
      kind: Deployment
      namespace: kube-system
      object: coredns
      expression: object.status.readyReplicas >= 1

defaults:
  ssh:
    user: core
  kubelet:
    extraArgs:
      max-pods: 60

controlPlanes:
  k3sConfig:
    disable: [traefik]
    secrets-encryption: true

nodes:
  - {name: server1, address: 203.0.113.11, role: controlplane}
  - {name: server2, address: 203.0.113.12, role: controlplane}
  - {name: server3, address: 203.0.113.13, role: controlplane}
  - {name: agent1, address: 203.0.113.21, role: worker}
  - {name: agent2, address: 203.0.113.22, role: worker}
