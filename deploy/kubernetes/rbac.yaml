# The account serves leader election alone. Each cluster, this one included, is reached with
# credentials from the fleet's own secrets.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gitopsctl
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gitopsctl
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gitopsctl-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gitopsctl
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gitopsctl
subjects:
  - kind: ServiceAccount
    name: gitopsctl
