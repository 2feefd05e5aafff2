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

# Keeps the autoscaler's built-in provider, and adds only the guard. nodeweir then never
# writes to the cloud. It needs poolFlags, which both programs are given.
expanderOnly: false

# nodeweir's config file. An edit takes effect with no restart.
config:
  apiVersion: nodeweir/v1
  clouds: []
  guard:
    # enforce, observe or disabled.
    mode: enforce
  pools: []

logLevel: info

# The autoscaler sends every pending pod once for each pool that could take it. nodeweir
# accepts 1 GiB of that, and at worst needs over 3 GiB to judge it. With a lower limit, the
# largest scale-up is the one that kills the provider. GOMEMLIMIT is 80% of the limit.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 4Gi}

autoscaler:
  image:
    repository: registry.k8s.io/autoscaling/cluster-autoscaler
    # Default: a release for the cluster's minor version. Some flags follow the version in
    # the tag, so give it with a digest too.
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  # The expanders that choose among the pools that the guard lets through. Default: least-waste,
  # or with expanderOnly the autoscaler's own default, which on 1.32 is random.
  # expanders: [least-waste]

  # For the priority expander: patterns of pool IDs by priority, such as {50: [".*spot.*"], 10: [".*"]}.
  # Leave it empty to keep a cluster-autoscaler-priority-expander ConfigMap of your own.
  priorities: {}
  # Spreads an increase over like pools, ignoring the labels in which a cloud's like pools differ.
  balanceSimilarNodeGroups: false
  # How long an emptied pool's last node hides nodeweir's template. Default: 1m, or with
  # expanderOnly, where that template is not served, the autoscaler's own ten years.
  # nodeInfoCacheExpireTime: 1m

  # More flags, such as --scale-down-unneeded-time=5m.
  extraArgs: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 600Mi}

# The autoscalers elect a leader. Each has its own nodeweir. A single pod keeps its node from
# being scaled down, unless expanderOnly or a maxNodeAge is set.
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
# The node's resolver, since the cluster's may be waiting for a node.
dnsPolicy: Default
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}

# Both containers must run as one user or share the fsGroup, for the sockets.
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
