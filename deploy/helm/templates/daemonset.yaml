{{- /* deploy/kubernetes has the reasons, and a test holds the two together. */ -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pilotlight
  labels:
    app.kubernetes.io/name: pilotlight
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight
  updateStrategy:
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pilotlight
      annotations:
        pilotlight/config: {{ toJson .Values.config | sha256sum | quote }}
    spec:
      serviceAccountName: pilotlight
      hostPID: true
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: agent
          image: {{ .Values.image | quote }}
          args:
            - agent
            - --kubernetes
            - --take-over
            - --config=/etc/pilotlight/config/pilotlight.toml
          env:
            - {name: PILOTLIGHT_TOKEN_FILE, value: /etc/pilotlight/token/token}
            {{- if .Values.podMonitor }}
            - {name: PILOTLIGHT_METRICS_TOKEN_FILE, value: /etc/pilotlight/token/metrics-token}
            {{- end }}
            - name: PILOTLIGHT_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 7411
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [{{ if .Values.sysAdmin }}SYS_ADMIN, {{ end }}BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, IPC_LOCK, SYS_RESOURCE]
            seccompProfile:
              type: RuntimeDefault
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: token, mountPath: /etc/pilotlight/token, readOnly: true}
            - {name: config, mountPath: /etc/pilotlight/config, readOnly: true}
            - {name: secrets, mountPath: /etc/pilotlight/secrets, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: history, mountPath: /var/lib/pilotlight}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: token
          secret: {secretName: {{ include "pilotlight.tokens" . }}, defaultMode: 0400}
        - name: config
          configMap: {name: pilotlight}
        - name: secrets
          secret: {secretName: pilotlight, optional: true, defaultMode: 0400}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tracing
          hostPath: {path: /sys/kernel/tracing}
        - name: history
          hostPath: {path: /var/lib/pilotlight, type: DirectoryOrCreate}
        - name: temporary
          emptyDir: {sizeLimit: 512Mi}
