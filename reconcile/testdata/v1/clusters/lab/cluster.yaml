apiVersion: gitopsctl/v1
kind: Cluster

talos:
  version: v1.12.6
  contract: v1.12
  secrets: secrets.sops.yaml
  factory: http://127.0.0.1:42331
kubernetes:
  version: v1.34.3

defaults:
  installDisk: /dev/vda

vip:
  address: 127.180.147.10
  interface: eth0

mirrors:
  https://github.com/: http://127.0.0.1:42331/files/github.com/

rollout:
  drainTimeout: 20s
  nodeTimeout: 30s
  trialTimeout: 10s
  settle: 300ms

nodes:
  - name: cp1
    address: 127.180.147.11
    role: controlplane
  - name: worker1
    address: 127.180.147.12
    role: worker

cilium: {version: 1.18.6}
manifests:
  - {name: web, path: web.yaml}
  - {name: remote, url: "https://github.com/example/web/releases/download/v1.0.0/install.yaml", sync: bootstrap}
