# The controller image, built from the Dockerfile. Required: no public one is published.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []

# Becomes config.yaml, in a ConfigMap: see docs/settings.md. Pass secrets through `env` instead.
config: {}
# Variables for the API, the workers and the operator's Job, written as in a container.
env: []

# Runs no API and no workers, as a restore needs.
stopped: false
# How long a worker that is told to stop may go on with its present steps.
drainSeconds: 20

api:
  replicas: 2
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 6, cpuPercent: 300}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  env: []
  resources:
    requests: {cpu: 100m, memory: 384Mi}
    limits: {memory: 2Gi}
  # The percentage is of the CPU request. One process can use little more than one core.
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, cpuPercent: 500}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []

service:
  type: ClusterIP
  port: 8420

ingress:
  enabled: false
  host: ""
  className: ""
  # Names the Secret with the host's certificate.
  tlsSecret: ""
  annotations: {}

sandbox:
  # Built from sandbox_image/. Required.
  image: ""
  imagePullPolicy: IfNotPresent
  # Names of Secrets in the sandboxes' namespace.
  imagePullSecrets: []
  # The chart makes it, and keeps it on uninstall. Empty means the release's namespace plus `-sandboxes`.
  namespace: ""
  storageClass: ""
  nodeSelector: {}
  tolerations: []
  # Start sandboxes even where the cluster is seen to ignore NetworkPolicy.
  acceptUnenforcedPolicies: false
  # Every session that is not deleted keeps a claim. Set a line to null to lift it.
  quota:
    pods: 40
    limits.memory: 80Gi
    persistentvolumeclaims: 500
    requests.storage: 5Ti

# Secrets of your own. A Job makes those that are left empty, once; no upgrade or uninstall touches them.
existingSecrets:
  # root.json, provenance.pem, log.pem, secrets.key and sandbox-ca.pem, from `hermetic keys create`.
  keys: ""
  # promotion.pem. Give both or neither.
  promotionKey: ""
  # `password`: the token of the user admin.
  adminToken: ""
  # `password`: the bearer token for /metrics.
  metricsToken: ""
  # `url`: your own PostgreSQL, as the database's owner. The bundled one is then left out.
  database: ""
  # `url`: the same database, as `postgresql.workerRole`, which you have made. Give both or neither.
  workerDatabase: ""
  # `url`: your own Redis. The bundled one is then left out.
  redis: ""

postgresql:
  workerRole: hermetic_worker
  image: postgres:17
  maxConnections: 400
  storage: 20Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

redis:
  image: redis:7
  resources:
    requests: {cpu: 25m, memory: 64Mi}
    limits: {memory: 512Mi}
