{{/* The autoscaler simulates the scheduler of its own minor version, so it must match the cluster's. */}}
{{- define "autoscaler.image" -}}
{{- $releases := dict "1.32" "v1.32.7" "1.33" "v1.33.6" "1.34" "v1.34.5" "1.35" "v1.35.2" "1.36" "v1.36.1" "1.37" "v1.37.0" -}}
{{- $cluster := semver .Capabilities.KubeVersion.Version -}}
{{- $minor := printf "%d.%d" $cluster.Major $cluster.Minor -}}
{{- with .Values.autoscaler.image -}}
  {{- $tag := .tag -}}
  {{- if not (or .tag .digest) -}}
    {{- $tag = get $releases $minor | required (printf "this chart knows no autoscaler for Kubernetes %s: set autoscaler.image.tag" $minor) -}}
  {{- end -}}
  {{- .repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end -}}
{{- end -}}
{{- end }}

{{/*
The autoscaler's minor version, such as 1.37. It is empty if the image's tag does not include it.
The autoscaler exits on an unknown flag, so guessing from the cluster's version would be unsafe.
*/}}
{{- define "autoscaler.minor" -}}
{{- $tag := include "autoscaler.image" . | trimPrefix .Values.autoscaler.image.repository -}}
{{- regexFind `^:v?1\.[0-9]+` $tag | trimPrefix ":" | trimPrefix "v" -}}
{{- end }}

{{/* The expanders after the guard. The autoscaler's own default became least-waste in 1.33. */}}
{{- define "autoscaler.expanders" -}}
{{- $keepsRandom := and .Values.expanderOnly (eq (include "autoscaler.minor" .) "1.32") -}}
{{- .Values.autoscaler.expanders | default (list (ternary "random" "least-waste" $keepsRandom)) | join "," -}}
{{- end }}

{{/*
From 1.33 the autoscaler evicts kube-system pods that are an hour old, including its own
(simulator/drainability/rules/system/rule.go, Drainable). With no standby, nothing finishes that drain.
A PodDisruptionBudget would also block kubectl drain, whereas this annotation does not.
Rotation resumes its own drains, so the second annotation lets it ignore the first.
*/}}
{{- define "autoscaler.evictionAnnotations" -}}
{{- if and (eq (int .Values.replicas) 1) (not .Values.expanderOnly) (not (hasKey .Values.podAnnotations "cluster-autoscaler.kubernetes.io/safe-to-evict")) -}}
cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
nodeweir.io/safe-to-rotate: "true"
{{- end -}}
{{- end }}

{{/* The clouds in use, as a list in YAML. */}}
{{- define "autoscaler.clouds" -}}
{{- $clouds := list -}}
{{- range .Values.config.clouds }}{{ $clouds = concat $clouds (keys .) }}{{ end -}}
{{- range .Values.poolFlags -}}
  {{- if regexMatch "^--regional|=mig:|/instanceGroup(Manager)?s/" . -}}
    {{- $clouds = append $clouds "gce" -}}
  {{- else if or (contains "=asg:" .) (not $clouds) -}}
    {{- $clouds = append $clouds "aws" -}}
  {{- end -}}
{{- end -}}
{{- $clouds | uniq | sortAlpha | toYaml -}}
{{- end }}

{{/*
Similar pools differ in these labels. The autoscaler ignores them by default only with a built-in
provider (processors/nodegroupset, CreateAwsNodeInfoComparator and CreateGceNodeInfoComparator).
*/}}
{{- define "autoscaler.balancingExceptions" -}}
aws:
  - alpha.eksctl.io/instance-id
  - alpha.eksctl.io/nodegroup-name
  - eks.amazonaws.com/nodegroup
  - k8s.amazonaws.com/eniConfig
  - lifecycle
  - topology.ebs.csi.aws.com/zone
  - topology.k8s.aws/zone-id
gce:
  - topology.gke.io/zone
{{- end }}

{{/* With expanderOnly, every flag but the guard's three stays as the autoscaler or the user has it. */}}
{{- define "autoscaler.args" -}}
{{- $settings := .Values.autoscaler -}}
{{- $clouds := include "autoscaler.clouds" . | fromYamlArray -}}
- --namespace={{ .Release.Namespace }}
{{- if .Values.expanderOnly }}
- --cloud-provider={{ first $clouds }}
{{- range .Values.poolFlags }}
- {{ quote . }}
{{- end }}
{{- else }}
- --cloud-provider=externalgrpc
- --cloud-config=/var/run/nodeweir/cloud-config.yaml
{{- end }}
{{- /* The guard must come first, because the chain stops once one option is left (expander/factory/chain.go, BestOption). */}}
- --expander=grpc,{{ include "autoscaler.expanders" . }}
- --grpc-expander-url=unix:///var/run/nodeweir/expander.sock
- --grpc-expander-cert=/var/run/nodeweir/ca.crt
{{- with $settings.nodeInfoCacheExpireTime | default (ternary "" "1m" .Values.expanderOnly) }}
- --node-info-cache-expire-time={{ . }}
{{- end }}
{{- if and (not .Values.expanderOnly) (eq (include "autoscaler.minor" .) "1.37") }}
{{- /*
1.37 fails every loop while one Node lacks a CSINode. It also rejects a template without one, which
externalgrpc cannot send, for drivers with preventPodSchedulingIfMissing. These restore 1.36's behaviour.
A later release may lock either setting, and would then refuse to start with these flags.
*/}}
- --enable-csi-node-aware-scheduling=false
- --feature-gates=VolumeLimitScaling=false
{{- end }}
{{- if and (not .Values.expanderOnly) (eq (dig "guard" "mode" "enforce" .Values.config) "enforce") }}
{{- /*
The autoscaler waits until a pod is 2 s old, or 30 s with a GPU, unless some scheduler is bypassed
(allPodsAreNew in core/static_autoscaler.go). The guard makes that wait needless. It must be the real scheduler:
an unschedulable pod wakes the autoscaler through a watch of its own (loop/trigger.go), so the loop may list
the pod as not yet tried, and would then leave it for 10 s. The name has to be among --allowed-scheduler-names.
*/}}
{{- if not (regexMatch "--(allowed|bypassed)[-_]scheduler[-_]names" (join " " $settings.extraArgs)) }}
- --bypassed-scheduler-names=default-scheduler
{{- end }}
{{- /* A plan takes one loop for each pool. Each loop writes the status, which the default of 5 calls a second would delay. */}}
- --frequent-loops-enabled=true
- --kube-client-qps=50
- --kube-client-burst=100
{{- end }}
{{- if not .Values.expanderOnly }}
{{- /* nodeweir gets a node that the autoscaler does not ask for by raising the pool's minimum. */}}
- --enforce-node-group-min-size=true
{{- end }}
{{- if include "nodeweir.policy" (list . "targetUtilization" "schedules" "maxNodeAge" "consolidateAfter") }}
{{- /* A node that a policy adds must not delay scale-down in other pools. */}}
- --scale-down-delay-type-local=true
{{- end }}
{{- if $settings.balanceSimilarNodeGroups }}
- --balance-similar-node-groups=true
{{- range $cloud := ternary list $clouds .Values.expanderOnly }}
{{- range get (include "autoscaler.balancingExceptions" $ | fromYaml) $cloud }}
- --balancing-ignore-label={{ . }}
{{- end }}
{{- end }}
{{- end }}
{{- range $settings.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
