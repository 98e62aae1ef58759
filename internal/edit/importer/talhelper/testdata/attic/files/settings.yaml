# talhelper drops this comment, and indents by two.
apiVersion: v1
kind: ConfigMap
metadata:
    name: settings
data:
    domain: ${DOMAIN}
