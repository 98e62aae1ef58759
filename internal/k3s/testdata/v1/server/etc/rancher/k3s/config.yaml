# Written by gitopsctl. Change the cluster's spec instead of this file.
cluster-cidr: 10.42.0.0/16
cluster-domain: cluster.local
kubelet-arg:
- max-pods=250
node-ip:
- 127.72.117.11
node-name: cp1
service-cidr: 10.43.0.0/16
tls-san:
- 127.72.117.10
token-file: /etc/rancher/k3s/token
