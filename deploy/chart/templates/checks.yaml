{{- /* What the schema cannot check, or could not explain. This renders nothing. */ -}}

{{- if not (or .Values.poolFlags .Values.config.clouds) }}
  {{- fail "no pools: set poolFlags or config.clouds" }}
{{- end }}

{{- if .Values.expanderOnly }}
  {{- if not .Values.poolFlags }}
    {{- fail "expanderOnly needs poolFlags, since the autoscaler's built-in provider does not read config.clouds" }}
  {{- end }}
  {{- if gt (include "autoscaler.clouds" . | fromYamlArray | len) 1 }}
    {{- fail "expanderOnly takes pools of one cloud, since the autoscaler runs one built-in provider" }}
  {{- end }}
{{- end }}

{{- $expanders := include "autoscaler.expanders" . | splitList "," }}
{{- if and .Values.autoscaler.priorities (not (has "priority" $expanders)) }}
  {{- fail "autoscaler.priorities has no effect unless autoscaler.expanders holds priority" }}
{{- end }}
{{- if has "random" (initial $expanders) }}
  {{- fail "random must be the last of autoscaler.expanders, or the autoscaler does not start" }}
{{- end }}

{{- /* The last of two flags wins, so one of these would unwire nodeweir without a word. */}}
{{- $chain := "use autoscaler.expanders" }}
{{- $pools := "use poolFlags" }}
{{- $wiring := "the chart sets it" }}
{{- $taken := dict
  "expander" $chain "nodes" $pools "node-group-auto-discovery" $pools "regional" $pools
  "balance-similar-node-groups" "use autoscaler.balanceSimilarNodeGroups"
  "node-info-cache-expire-time" "use autoscaler.nodeInfoCacheExpireTime"
  "cloud-provider" "use expanderOnly to keep the built-in provider"
  "grpc-expander-url" $wiring "grpc-expander-cert" $wiring "namespace" $wiring "address" "the probe and the Service expect port 8085"
  "cloud-config" (ternary "" $wiring .Values.expanderOnly) }}
{{- range .Values.autoscaler.extraArgs }}
  {{- $flag := regexFind "^[^=]+" . }}
  {{- with get $taken (trimPrefix "--" $flag | replace "_" "-") }}
    {{- fail (printf "autoscaler.extraArgs must not hold %s: %s" $flag .) }}
  {{- end }}
{{- end }}
