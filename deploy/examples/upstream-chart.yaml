# Values for the upstream cluster-autoscaler chart that add nodeweir as a native sidecar, in
# observe mode. Edit the three marked places, and pass this file after your own values. Helm
# replaces lists instead of merging them, so copy in any initContainers, extraVolumes,
# extraVolumeMounts and extraObjects that you already have.

# nodeweir's config file. An edit takes effect with no restart.
nodeweir:
  apiVersion: nodeweir/v1
  # EDIT: select the same groups as the autoscaler.
  clouds:
    - aws:
        region: us-east-1
        tags: {k8s.io/cluster-autoscaler/enabled: "", k8s.io/cluster-autoscaler/prod: ""}
  guard:
    mode: observe
    # Once nodeweir is the provider, this has it choose the pools that grow, in place of your expanders.
    # prefer: cheapest

extraArgs:
  # EDIT: keep your own expanders, after grpc. If you set none, write random on 1.32.
  expander: grpc,least-waste
  grpc-expander-url: unix:///var/run/nodeweir/expander.sock
  grpc-expander-cert: /var/run/nodeweir/ca.crt
  # The chart drops the _nodeweir suffix. It is here so that this key does not replace yours.
  node-info-cache-expire-time_nodeweir: $(NODE_INFO_CACHE_EXPIRE_TIME)
  # Add these once nodeweir is the provider and its guard enforces (docs/install.md says why).
  # enforce-node-group-min-size: "true"
  # bypassed-scheduler-names: default-scheduler
  # frequent-loops-enabled: "true"
  # kube-client-qps: "50"
  # kube-client-burst: "100"

extraEnvConfigMaps:
  NODE_INFO_CACHE_EXPIRE_TIME: {name: nodeweir-sidecar, key: node-info-cache-expire-time}

initContainers:
  - name: nodeweir
    restartPolicy: Always
    # EDIT: where you pushed the image.
    image: REGISTRY/nodeweir:0.1.0
    args: [serve, --config=/etc/nodeweir/config.yaml, --namespace=$(POD_NAMESPACE), --expander-only=$(EXPANDER_ONLY)]
    env:
      - name: POD_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      - name: EXPANDER_ONLY
        valueFrom: {configMapKeyRef: {name: nodeweir-sidecar, key: expander-only}}
      - {name: GOMEMLIMIT, value: 3276MiB}
    ports:
      - {name: nodeweir, containerPort: 8086}
    # The autoscaler starts once this passes, and its certificate then exists. With nodeweir
    # as its provider it needs the cloud config too: change the path to /readyz.
    startupProbe:
      httpGet: {path: /healthz, port: 8086}
      periodSeconds: 2
      failureThreshold: 300
    livenessProbe:
      httpGet: {path: /healthz, port: 8086}
      timeoutSeconds: 5
      failureThreshold: 6
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 4Gi}
    # Both images run as user 65532, so they can share the sockets.
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts:
      - {name: nodeweir-run, mountPath: /var/run/nodeweir}
      - {name: nodeweir-config, mountPath: /etc/nodeweir, readOnly: true}

extraVolumeMounts:
  - {name: nodeweir-run, mountPath: /var/run/nodeweir, readOnly: true}

extraVolumes:
  - {name: nodeweir-run, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
  - {name: nodeweir-config, configMap: {name: nodeweir-sidecar}}

extraObjects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: nodeweir-sidecar, namespace: "{{ .Release.Namespace }}"}
    data:
      # nodeweir may write to the cloud only while it is the autoscaler's provider.
      expander-only: '{{ ne .Values.cloudProvider "externalgrpc" }}'
      # For this long, the autoscaler predicts an emptied pool's nodes from its last node instead
      # of nodeweir's template. Until nodeweir is the provider, it keeps its default of ten years.
      node-info-cache-expire-time: '{{ get .Values.extraArgs "node-info-cache-expire-time" | default (eq .Values.cloudProvider "externalgrpc" | ternary "1m" "87600h") }}'
      config.yaml: |
        {{ toJson .Values.nodeweir }}

  # The autoscaler's own permissions cover everything but these, maxNodeAge and consolidateAfter.
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: nodeweir-sidecar, namespace: "{{ .Release.Namespace }}"}
    rules:
      - apiGroups: [""]
        resources: [configmaps]
        resourceNames: [nodeweir-demand, nodeweir-prices, nodeweir-removals, nodeweir-status, nodeweir-templates]
        verbs: [get, update]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: nodeweir-sidecar, namespace: "{{ .Release.Namespace }}"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeweir-sidecar}
    subjects:
      - kind: ServiceAccount
        name: '{{ include "cluster-autoscaler.serviceAccountName" . }}'
        namespace: "{{ .Release.Namespace }}"
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: nodeweir-sidecar}
    rules:
      - {apiGroups: [""], resources: [events], verbs: [list]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: nodeweir-sidecar}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeweir-sidecar}
    subjects:
      - kind: ServiceAccount
        name: '{{ include "cluster-autoscaler.serviceAccountName" . }}'
        namespace: "{{ .Release.Namespace }}"
