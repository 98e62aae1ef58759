apiVersion: gitopsctl/v1
kind: Cluster

k3s:
  version: v1.34.3+k3s1
  secrets: secrets.yaml

# An unused address that the servers share, through kube-vip. It is the Kubernetes endpoint.
vip:
  address: 192.0.2.10

# A node gets the defaults, then controlPlanes or workers, then its groups, then its own settings.
defaults:
  ssh:
    # Any other user needs sudo without a password.
    user: root

# Keys of K3s's config.yaml.
controlPlanes:
  k3sConfig:
    secrets-encryption: true

# Put your own machines here. Each host key must be in known_hosts, or pinned:
#   ssh: {hostKey: ssh-ed25519 AAAA...}
nodes:
  - {name: server1, address: 192.0.2.11, role: controlplane}
  - {name: server2, address: 192.0.2.12, role: controlplane}
  - {name: server3, address: 192.0.2.13, role: controlplane}
  - {name: agent1, address: 192.0.2.21, role: worker}
