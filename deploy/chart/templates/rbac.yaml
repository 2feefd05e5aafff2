{{- /* A pod has one ServiceAccount, so each program also has the other's permissions. */ -}}
{{- if .Values.rbac.create }}
{{- $name := include "nodeweir.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nodeweir.labels" . | nindent 4 }}
rules:
  # Both programs run the scheduler's filters, and record Events.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]

  # The autoscaler also watches these. It does not start until it can.
  - apiGroups: [""]
    resources: [replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]

  # The autoscaler taints and drains the nodes that it removes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- if not .Values.expanderOnly }}

  # nodeweir reads why the autoscaler added no node for a pod, and how many more pods a controller will create.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}

  # nodeweir cordons nodes for maxNodeAge and consolidateAfter. This and its Lease are granted even
  # without those settings, because the upgrade that removes them may leave a node to uncordon.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- if include "nodeweir.policy" (list . "maxNodeAge" "consolidateAfter") }}

  # Before a drain, nodeweir checks that a node's pods will be recreated.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  {{- end }}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nodeweir.metadata" (dict "root" .) | nindent 2 }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]

  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodeweir-demand, nodeweir-prices, nodeweir-removals, nodeweir-status, nodeweir-templates]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nodeweir-pause]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nodeweir-rotation]
    verbs: [get, update]

  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [delete, get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
  {{- if has "priority" (include "autoscaler.expanders" . | splitList ",") }}
  # The priority expander watches the whole namespace for its one ConfigMap.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "nodeweir.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "nodeweir.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
