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
    # A new agent samples beside the old one, and takes over its history when that stops.
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pilotlight
    spec:
      serviceAccountName: pilotlight
      # The agent sees only the processes of its own PID namespace.
      hostPID: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: pilotlight
          args:
            - agent
            - --kubernetes
            - --take-over
            - --config=/etc/pilotlight/config/pilotlight.toml
          env:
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
          # Above --max-memory and --max-cpu, so that the agent's own limits act first.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "2", memory: 512Mi}
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # The component without-sys-admin drops the first, for nodes that do not need it.
              add: [SYS_ADMIN, BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, IPC_LOCK, SYS_RESOURCE]
            seccompProfile:
              type: RuntimeDefault
            # The default profiles keep a container from reading the mappings of other processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: config, mountPath: /etc/pilotlight/config, readOnly: true}
            - {name: secrets, mountPath: /etc/pilotlight/secrets, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: history, mountPath: /var/lib/pilotlight}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: pilotlight}
        - name: secrets
          secret: {secretName: pilotlight, optional: true, defaultMode: 0400}
        # A container's own mount shows no cgroup but its own.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # It names tracepoints.
        - name: tracing
          hostPath: {path: /sys/kernel/tracing}
        # History, and the windows that wait for a back end, outlive the pod.
        - name: history
          hostPath: {path: /var/lib/pilotlight, type: DirectoryOrCreate}
        - name: temporary
          emptyDir: {sizeLimit: 512Mi}
