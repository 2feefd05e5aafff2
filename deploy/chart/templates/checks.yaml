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

{{- range .Values.poolFlags }}
  {{- if and (contains "=asg:" .) (not (regexMatch `(?i)=asg: *tag *= *[^ ,=]` .)) }}
    {{- fail (printf "poolFlags has %q: write asg:tag=KEY,KEY=VALUE" .) }}
  {{- end }}
{{- end }}

{{- /* These catch the usual mistakes without a cluster. Each pattern admits all that nodeweir does. */}}
{{- $duration := list `(?i)^(|off|false|\+?(0|([0-9.]+(ns|.?s|m|h))+))$` "a duration such as 30s, 5m or 168h; there is no unit for days" }}
{{- $share := list `(?i)^(|off|false|.*%|\+?0*(\.[0-9]+|1(\.0*)?)?|.*e-.*)$` "a share such as 0.7 or 70%" }}
{{- $forms := dict
  "maxHold" $duration "warmUp" $duration "maxNodeAge" $duration "consolidateAfter" $duration "minInterval" $duration "duration" $duration
  "scaleDownUnneededTime" $duration "scaleDownUnreadyTime" $duration "maxNodeProvisionTime" $duration
  "targetUtilization" $share "scaleDownUtilizationThreshold" $share "scaleDownGpuUtilizationThreshold" $share
  "timeZone" (list `^(.+/.+|[A-Z][A-Z0-9+-]+|Cuba|Egypt|Eire|GB-Eire|Greenwich|Hongkong|Iceland|Iran|Israel|Jamaica|Japan|Kwajalein|Libya|Navajo|Poland|Portugal|Singapore|Turkey|Universal|Zulu)$` "an IANA name such as Europe/Berlin or UTC") }}
{{- $sections := dict "config.guard" (.Values.config.guard | default dict) }}
{{- range $i, $rule := .Values.config.pools }}
  {{- $path := printf "config.pools[%d]" $i }}
  {{- $removals := $rule.removals | default dict }}
  {{- $_ := merge $sections (dict $path $rule (print $path ".autoscaler") ($rule.autoscaler | default dict) (print $path ".removals") $removals) }}
  {{- range $list, $windows := dict "schedules" $rule.schedules "removals.windows" $removals.windows }}
    {{- range $j, $window := $windows }}
      {{- $_ := set $sections (printf "%s.%s[%d]" $path $list $j) $window }}
      {{- if not (regexMatch `^\s*(@\w+|\S+(\s+\S+){4})\s*$` $window.start) }}
        {{- fail (printf "%s.%s[%d].start is %q: write five fields, for minute, hour, day, month and weekday" $path $list $j $window.start) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- range $key, $setting := merge (pick $rule "targetUtilization" "schedules" "maxNodeAge" "consolidateAfter") $removals }}
    {{- if and $.Values.expanderOnly $setting (not (has (toString $setting | trim | lower) (list "off" "false"))) }}
      {{- fail (printf "%s sets %s, which has no effect with expanderOnly: remove it, or turn off expanderOnly" $path $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $path, $section := $sections }}
  {{- range $key, $value := $section }}
    {{- with get $forms $key }}
      {{- if not (regexMatch (first .) (toString $value | nospace)) }}
        {{- fail (printf "%s.%s is %q: write %s" $path $key (toString $value) (last .)) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
