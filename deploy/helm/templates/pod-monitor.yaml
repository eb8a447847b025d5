{{- if .Values.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pilotlight
  labels:
    app.kubernetes.io/name: pilotlight
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight
  podMetricsEndpoints:
    - port: http
      interval: 30s
      authorization:
        credentials: {name: {{ include "pilotlight.tokens" . }}, key: metrics-token}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: labeldrop
          regex: pod
{{- end }}
