apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pilotlight
spec:
  template:
    spec:
      containers:
        - name: agent
          env:
            - {name: PILOTLIGHT_METRICS_TOKEN_FILE, value: /etc/pilotlight/metrics/metrics-token}
          volumeMounts:
            - {name: metrics-token, mountPath: /etc/pilotlight/metrics, readOnly: true}
      volumes:
        - name: metrics-token
          secret: {secretName: pilotlight-metrics, defaultMode: 0400}
