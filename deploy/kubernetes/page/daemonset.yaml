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
            - {name: PILOTLIGHT_TOKEN_FILE, value: /etc/pilotlight/token/token}
          volumeMounts:
            - {name: token, mountPath: /etc/pilotlight/token, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: pilotlight-token, defaultMode: 0400}
