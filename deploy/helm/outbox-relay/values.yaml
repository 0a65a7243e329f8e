# One release serves one slot. See docs/deployment.md.

image:
  repository: "" # Where you have pushed the image.
  tag: "" # By default, the chart's version.
  digest: "" # Takes the place of the tag.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Their names.

# The relay's TOML file, with any of its settings. `config` and `secrets` together give `postgres`, and one destination.
config: {}

# Settings whose values are in Secrets of yours, each as SETTING: {existingSecret: NAME, key: KEY}. One that names a
# file, such as postgres_password_file, amqp_ca or http_header_file.Authorization, is mounted and follows the Secret.
# Any other, such as a whole URL, becomes a variable.
secrets: {}

# `outbox-relay init` runs before each installation and upgrade.
init:
  enabled: true
  # These go on top of the two above, to give it an administrator's logins.
  config: {}
  secrets: {}
  annotations: {} # In place of Helm's hook annotations, for the Job and its ConfigMap.
  activeDeadlineSeconds: 600

# With true there is no Deployment, and your own chart includes the template "outbox-relay.sidecar" in its pods.
sidecar: false

replicas: 2
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {cpu: "2", memory: 512Mi} # Keep the memory at least 8 times the largest row.

# Each needs the resources of prometheus-operator, or Grafana's sidecar. Install the last two once for all your slots.
podMonitor: {enabled: false, labels: {}}
prometheusRule: {enabled: false, labels: {}}
dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

# These go into every pod as they are.
podLabels: {}
podAnnotations: {}
env: []
volumes: []
volumeMounts: []
serviceAccountName: "" # It has to exist before `init` runs.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # Only for the Deployment, whose pods by default prefer different nodes.
