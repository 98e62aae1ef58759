---
talosVersion: v1.12.6
kubernetesVersion: 1.34.3
DOMAIN: example.com # ours
MTU: 9000
SPARE: unused
