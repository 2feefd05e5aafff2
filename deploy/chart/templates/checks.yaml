{{- /* This file renders nothing. It checks what the schema cannot check, or could not explain well. */ -}}

{{- if not (or .Values.poolFlags .Values.config.clouds) }}
  {{- fail "no pools are selected: set poolFlags or config.clouds" }}
{{- end }}

{{- if .Values.expanderOnly }}
  {{- if not .Values.poolFlags }}
    {{- fail "expanderOnly needs poolFlags, since the autoscaler's built-in provider does not read config.clouds: select the pools in poolFlags" }}
  {{- end }}
  {{- if gt (include "autoscaler.clouds" . | fromYamlArray | len) 1 }}
    {{- fail "expanderOnly takes pools of one cloud, since the autoscaler runs one built-in provider: remove the other cloud's pools, or turn off expanderOnly" }}
  {{- end }}
{{- end }}

{{- $expanders := include "autoscaler.expanders" . | splitList "," }}
{{- if and .Values.autoscaler.priorities (not (has "priority" $expanders)) }}
  {{- fail "autoscaler.priorities has no effect without the priority expander: add priority to autoscaler.expanders" }}
{{- end }}
{{- if has "random" (initial $expanders) }}
  {{- fail "random must be the last of autoscaler.expanders, or the autoscaler does not start" }}
{{- end }}

{{- /* When a flag is repeated the last one wins, so any of these could silently disconnect nodeweir. */}}
{{- $chain := "use autoscaler.expanders" }}
{{- $pools := "use poolFlags" }}
{{- $setByChart := "the chart sets it, so remove it" }}
{{- $reserved := dict
  "expander" $chain "nodes" $pools "node-group-auto-discovery" $pools "regional" $pools
  "balance-similar-node-groups" "use autoscaler.balanceSimilarNodeGroups"
  "node-info-cache-expire-time" "use autoscaler.nodeInfoCacheExpireTime"
  "cloud-provider" "use expanderOnly to keep the built-in provider"
  "grpc-expander-url" $setByChart "grpc-expander-cert" $setByChart "namespace" $setByChart "address" "the probe and the Service expect port 8085, so remove it"
  "cloud-config" (ternary "" $setByChart .Values.expanderOnly) }}
{{- range .Values.autoscaler.extraArgs }}
  {{- $flag := regexFind "^[^=]+" . }}
  {{- with get $reserved (trimPrefix "--" $flag | replace "_" "-") }}
    {{- fail (printf "autoscaler.extraArgs must not include %s: %s" $flag .) }}
  {{- end }}
{{- end }}
