# Kept byte for byte.
apiVersion: v1
kind: ConfigMap
metadata: {name: proxy}
data:
    nginx.conf: proxy_set_header Host $host;
