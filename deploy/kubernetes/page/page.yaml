apiVersion: apps/v1
kind: Deployment
metadata:
  name: pilotlight-page
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight-page
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pilotlight-page
    spec:
      serviceAccountName: pilotlight-page
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext: {runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, fsGroup: 65534}
      containers:
        - name: page
          image: pilotlight
          args:
            - view
            - --no-open
            - --listen=[::]:7411
            - --agent-kubernetes=$(NAMESPACE)
            - --token-file=/etc/pilotlight/token/token
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 7411
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: token, mountPath: /etc/pilotlight/token, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: pilotlight-token, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: pilotlight-page
spec:
  selector:
    app.kubernetes.io/name: pilotlight-page
  ports:
    - {name: http, port: 7411, targetPort: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotlight-page
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pilotlight-page
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pilotlight-page
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pilotlight-page
subjects:
  - kind: ServiceAccount
    name: pilotlight-page
