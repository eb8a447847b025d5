apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: pilotlight
  namespace: pilotlight
  labels:
    app.kubernetes.io/name: pilotlight
spec:
  # The alert for an agent that is down expects the job `pilotlight`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotlight
  podMetricsEndpoints:
    - port: http
      interval: 30s
      authorization:
        credentials: {name: pilotlight-metrics, key: metrics-token}
      # The rules compare each host with itself a day earlier, so no label may change with the pod.
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: labeldrop
          regex: pod
