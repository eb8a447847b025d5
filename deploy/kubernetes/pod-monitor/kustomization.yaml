# A PodMonitor, for clusters that run the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml

patches:
  - path: daemonset.yaml

# Only this token gets the series of functions and watches. Make it first, in this folder:
#   openssl rand -hex 32 | tr -d '\n' > metrics-token
secretGenerator:
  - name: pilotlight-metrics
    namespace: pilotlight
    files:
      - metrics-token
    # Kustomize would not write a hashed name into the PodMonitor.
    options:
      disableNameSuffixHash: true
