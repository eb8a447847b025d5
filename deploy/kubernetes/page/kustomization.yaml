# One page over all nodes. It and the agents share a token. Make that first, in this folder:
#   openssl rand -hex 32 > token
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - page.yaml

patches:
  - path: daemonset.yaml

# Its name carries a hash of the token, so a new one restarts all that hold it.
secretGenerator:
  - name: pilotlight-token
    files:
      - token
