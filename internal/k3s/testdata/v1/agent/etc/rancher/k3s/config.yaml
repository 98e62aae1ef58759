# Written by gitopsctl. Change the cluster's spec instead of this file.
kubelet-arg:
- max-pods=250
node-name: worker1
token-file: /etc/rancher/k3s/token
