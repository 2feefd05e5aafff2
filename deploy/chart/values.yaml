# Two things are required: image.repository, and pools in poolFlags or config.clouds.

image:
  # Where you pushed the image from `make dist`. None is published.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent

# Pools in the autoscaler's own syntax: --node-group-auto-discovery=…, --nodes=…, --regional.
poolFlags: []

# Keeps the autoscaler's built-in provider, and adds only the guard, which checks each scale-up.
# nodeweir then never writes to the cloud. This needs poolFlags, which go to both programs.
expanderOnly: false

# nodeweir's config file (docs/configuration.md). nodeweir reloads it without a restart.
config:
  apiVersion: nodeweir/v1
  clouds: []
  guard:
    # enforce stops unneeded scale-ups, observe only reports them, and disabled checks nothing.
    mode: enforce
    # cheapest has nodeweir choose the pools that grow, and none leaves that to autoscaler.expanders.
    # Default: cheapest, unless you set autoscaler.expanders or expanderOnly.
    # prefer: cheapest
  # Settings by pool. This one moves pods to cheaper nodes (docs/consolidation.md):
  # pools: [{match: "*", consolidateAfter: 10m}]
  pools: []

logLevel: info

# Have a Job check config and poolFlags before each upgrade, which fails if nodeweir could not start with them.
validateOnUpgrade: true

# The autoscaler sends every pending pod once for each pool that could take it. nodeweir
# accepts 1 GiB of that, and at worst needs over 3 GiB to evaluate it. With a lower limit, a
# large scale-up can get nodeweir OOM-killed. GOMEMLIMIT is set to 80% of the limit.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 4Gi}

autoscaler:
  image:
    repository: registry.k8s.io/autoscaling/cluster-autoscaler
    # Default: a release for the cluster's minor version. The chart picks some flags by the
    # version in the tag, so set the tag even if you pin a digest.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # The expanders that choose among the pools that the guard allows. Default: least-waste,
  # or with expanderOnly the autoscaler's own default, which on 1.32 is random.
  # expanders: [least-waste]

  # For the priority expander: patterns of pool IDs by priority, such as {50: [".*spot.*"], 10: [".*"]}.
  # Leave it empty to keep a cluster-autoscaler-priority-expander ConfigMap of your own.
  priorities: {}
  # Spreads a scale-up over similar pools, ignoring the same labels as the built-in providers.
  balanceSimilarNodeGroups: false
  # How long the autoscaler predicts an emptied pool's nodes from its last node, before it uses
  # nodeweir's template. Default: 1m, or with expanderOnly the autoscaler's own ten years.
  # nodeInfoCacheExpireTime: 1m

  # More flags, such as --scale-down-unneeded-time=5m.
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 600Mi}

# With two or more, the autoscalers elect a leader, and each has its own nodeweir. A single pod
# keeps its node from being scaled down or consolidated, unless expanderOnly is set.
# maxNodeAge can still move it.
replicas: 1

serviceAccount:
  create: true
  # Default: the name of the Deployment. Required if create is false.
  name: ""
  # For IRSA: eks.amazonaws.com/role-arn. EKS Pod Identity needs none.
  annotations: {}

# Workload Identity Federation on Google Cloud. Without it, the VM's service account is used.
googleWorkloadIdentity:
  # projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/PROVIDER
  provider: ""
  # A Google service account to impersonate. Without one, give the role to the federated principal.
  serviceAccount: ""

rbac:
  create: true
  # For features that you turn on in autoscaler.extraArgs, such as ProvisioningRequests.
  extraRules: []

# For each container that calls the cloud: nodeweir, and with expanderOnly the autoscaler too.
env: []
volumeMounts: []
volumes: []

monitoring:
  # These two need the Prometheus Operator, which selects them by label.
  serviceMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

fullnameOverride: ""
imagePullSecrets: []
podAnnotations: {}
podLabels: {}
priorityClassName: system-cluster-critical
# This uses the node's resolver, because the cluster's DNS may itself be waiting for a node.
dnsPolicy: Default
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}

# To share the sockets, both containers must run as the same user or have the same fsGroup.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
