{{- $monitoring := .Values.monitoring }}
# This Service is only for metrics. gRPC uses Unix sockets.
apiVersion: v1
kind: Service
metadata:
  {{- include "nodeweir.metadata" (dict "root" .) | nindent 2 }}
spec:
  clusterIP: None
  # The metrics of a pod that is not ready say why it is not.
  publishNotReadyAddresses: true
  selector:
    {{- include "nodeweir.selector" . | nindent 4 }}
  ports:
    - {name: nodeweir, port: 8086}
    - {name: autoscaler, port: 8085}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "nodeweir.metadata" (dict "root" . "labels" $monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodeweir.selector" . | nindent 6 }}
  endpoints:
    - port: nodeweir
    - port: autoscaler
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodeweir.metadata" (dict "root" . "labels" $monitoring.alerts.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $name := printf "%s-dashboard" (include "nodeweir.name" .) }}
  {{- include "nodeweir.metadata" (dict "root" . "name" $name "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  nodeweir.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
