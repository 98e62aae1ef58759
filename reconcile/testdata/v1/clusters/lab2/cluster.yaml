apiVersion: gitopsctl/v1
kind: Cluster

k3s:
  version: v1.32.0+k3s1
  secrets: secrets.sops.yaml

defaults:
  ssh:
    user: lab
  labels: {rack: a}
  annotations: {example.test/owner: platform}
  kubelet:
    extraArgs: {max-pods: 250}
    extraConfig: {imageGCHighThresholdPercent: 80}
workers:
  taints: {dedicated: "gpu:NoSchedule", spot: PreferNoSchedule}

vip:
  address: 127.72.117.10
  interface: eth0

mirrors:
  docker.io: https://mirror.example.test
  https://github.com/: http://127.0.0.1:42331/files/github.com/

rollout:
  drainTimeout: 20s
  nodeTimeout: 30s
  trialTimeout: 10s
  settle: 300ms

nodes:
  - name: cp1
    address: 127.72.117.11:2222
    role: controlplane
    ssh:
      hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDn4Nrq9BcP8HYtyO6d3evB7SwzmDKdb+s9033aLnsAG
  - name: worker1
    address: 127.72.117.12:2222
    role: worker
    ssh:
      hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAwR0qs6uExmYZAntkCTKhF6JwF9X9evlQg2UAqbAzP2
