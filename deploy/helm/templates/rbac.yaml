apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pilotlight
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotlight
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pilotlight
subjects:
  - kind: ServiceAccount
    name: pilotlight
    namespace: {{ .Release.Namespace }}
