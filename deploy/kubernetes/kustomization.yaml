apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pilotlight

resources:
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml

# The kustomization.yaml of each says what it does, and what it needs.
# components:
#   - page
#   - pod-monitor
#   - without-sys-admin

# Build deploy/Dockerfile, push it to your registry, and name it here.
images:
  - name: pilotlight
    newName: pilotlight
    newTag: 0.1.0

# Its name carries a hash of the file, so an edit restarts the agents.
configMapGenerator:
  - name: pilotlight
    files:
      - pilotlight.toml

labels:
  - pairs:
      app.kubernetes.io/part-of: pilotlight
