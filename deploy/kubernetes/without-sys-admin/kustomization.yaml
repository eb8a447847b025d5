# For nodes whose kernel.perf_event_paranoid is at most 2, and whose container runtime lets
# CAP_PERFMON open perf events. docs/kubernetes.md says what the agent then cannot do.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: pilotlight}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/securityContext/capabilities/add/0, value: SYS_ADMIN}
      - {op: remove, path: /spec/template/spec/containers/0/securityContext/capabilities/add/0}
