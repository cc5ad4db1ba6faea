# docs/kubernetes.md explains these. A released chart names its own images.

image:
  repository: leasebox
  tag: dev
  pullPolicy: IfNotPresent
# Names of Secrets, for the controller and for sandboxes.
imagePullSecrets: []

# pods, or docker for containers on one node's Docker socket.
runtime: pods
# More than 1 needs PostgreSQL, and workspaces that every node can mount.
replicaCount: 1

# The class `default`, and what holds for every sandbox.
sandbox:
  image: leasebox-sandbox:dev
  pullPolicy: IfNotPresent
  # None needs a network plugin that enforces NetworkPolicy. Bridge reaches what any Pod reaches.
  network: None
  resources: {memory: 1Gi, cpu: "1", home: 256Mi, tmp: 256Mi}
  # What a Pod requests, as a share of its limits. 100 reserves them in full.
  requestPercent: 10
  maxCount: 32
  maxLifetimeSeconds: 7200
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []

# Each is generated, and kept across upgrades, unless a Secret is named. Tools that only render
# the chart, such as Argo CD, cannot keep them: name both there.
token:
  # Key `token`: the API's bearer token.
  existingSecret: ""
channel:
  # Key `key`: 32 characters or more, by which sandboxes know their controllers.
  existingSecret: ""

database:
  # sqlite; postgres, for leasebox's own table; or attached, to follow an application's.
  mode: sqlite
  # Holds a postgres:// URL.
  existingSecret: ""
  key: url
  # When attached.
  table: agent_runs
  # For SQLite.
  persistence: {existingClaim: "", storageClass: "", size: 1Gi}

# Where workdirs live. The claim outlives the release.
workspaces:
  enabled: true
  existingClaim: ""
  storageClass: ""
  # With ReadWriteOnce, sandboxes that have a workdir run on the controller's node.
  accessMode: ReadWriteOnce
  size: 10Gi
skills:
  existingClaim: ""

# For runtime: docker. Pin the controller to the node with nodeSelector.
docker:
  socket: /var/run/docker.sock
  dataDir: /var/lib/leasebox/data
  skillDir: /var/lib/leasebox/skills

crds:
  # They stay after an uninstall. Of several releases, the first keeps them up to date.
  install: true
networkPolicy:
  # NetworkPolicyPeers that may call the API. Empty: all.
  apiFrom: []

# Further settings of docs/settings.md, as a container's `env`.
extraEnv: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
podAnnotations: {}

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  # For the selectors of Prometheus.
  labels: {}
