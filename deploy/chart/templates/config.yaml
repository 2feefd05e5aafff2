# The pod has no checksum of this config, because nodeweir reloads it and a restart would reset the autoscaler's scale-down timers.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodeweir.metadata" (dict "root" . "name" (printf "%s-config" (include "nodeweir.name" .))) | nindent 2 }}
data:
  config.yaml: |
    {{- /* An operator who names expanders keeps the choice of pool with them. */}}
    {{- $prefer := ternary dict (dict "guard" (dict "prefer" "cheapest")) (or .Values.expanderOnly (not (empty .Values.autoscaler.expanders))) }}
    {{- merge (deepCopy .Values.config) $prefer | toYaml | nindent 4 }}
{{- with .Values.autoscaler.priorities }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodeweir.metadata" (dict "root" $ "name" "cluster-autoscaler-priority-expander") | nindent 2 }}
data:
  priorities: |
    {{- /* The autoscaler wants numbers as keys, which toYaml would quote. */}}
    {{- range $priority, $patterns := . }}
    {{ $priority }}:
      {{- toYaml $patterns | nindent 6 }}
    {{- end }}
{{- end }}
