apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: ${{ cluster.name }}-self-signed
spec:
  selfSigned: {}
