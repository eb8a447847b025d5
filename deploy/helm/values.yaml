# Build deploy/Dockerfile, push it to your registry, and name it here.
image: pilotlight:0.1.0
imagePullSecrets: []

# The keys are the long options of `pilotlight agent`.
config:
  listen: "[::]:7411"
  max-disk: 1GiB
  # Where people reach the page. Alerts and dashboards link there.
  # page-url: https://pilotlight.example.org

# False suits only nodes that docs/kubernetes.md says can do without it.
sysAdmin: true

# Above max-memory and max-cpu, so that the agent's own limits act first.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {cpu: "2", memory: 512Mi}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# A Secret of yours with the keys `token` and `metrics-token`. Otherwise the chart makes one, and
# keeps it through upgrades. `helm template` cannot keep it, so tools that use that need yours.
tokenSecret: ""

# One page over all nodes.
page: true

# For clusters that run the Prometheus Operator.
podMonitor: false
