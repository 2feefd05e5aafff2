{{- define "nodeweir.name" -}}
{{- $name := ternary .Release.Name (printf "%s-nodeweir" .Release.Name) (contains "nodeweir" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "nodeweir.selector" -}}
app.kubernetes.io/name: nodeweir
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's name, namespace and labels. Takes (dict "root" $), and optionally "name" and "labels". */}}
{{- define "nodeweir.metadata" -}}
name: {{ .name | default (include "nodeweir.name" .root) | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (.labels | default dict) (include "nodeweir.labels" .root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- define "nodeweir.labels" -}}
{{ include "nodeweir.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "nodeweir.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "nodeweir.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name is required when serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "nodeweir.image" -}}
{{- $repository := required "image.repository is required: push the image from `make dist` to your registry, and name it here" .Values.image.repository -}}
{{- $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{/* Not empty if a pool rule turns on one of the keys. Takes (list $ KEY...). Helm reads a bare off as false. */}}
{{- define "nodeweir.policy" -}}
{{- $values := (first .).Values -}}
{{- range $key := rest . -}}
  {{- range $rule := $values.config.pools -}}
    {{- $setting := get $rule $key -}}
    {{- if and $setting (not (has (toString $setting | trim | lower) (list "off" "false"))) }}on{{ end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* GOMEMLIMIT makes Go collect garbage more often before the container is OOM-killed. */}}
{{- define "nodeweir.goMemLimit" -}}
{{- with dig "limits" "memory" "" .Values.resources -}}
{{- $mebibytes := mulf (regexFind "^[0-9.]+" .) (ternary 1024 1 (hasSuffix "Gi" .)) -}}
{{- mulf $mebibytes 0.8 | int }}MiB
{{- end -}}
{{- end }}

{{/* The environment of a container that calls the cloud, as items of a list. */}}
{{- define "nodeweir.cloudEnv" -}}
{{- if .Values.googleWorkloadIdentity.provider }}
- {name: GOOGLE_APPLICATION_CREDENTIALS, value: /var/run/secrets/google/credentials.json}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "nodeweir.cloudMounts" -}}
{{- if .Values.googleWorkloadIdentity.provider }}
- {name: google, mountPath: /var/run/secrets/google, readOnly: true}
{{- end }}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Tells Google's libraries to exchange the pod's token for a Google access token. */}}
{{- define "nodeweir.googleCredentials" -}}
type: external_account
audience: //iam.googleapis.com/{{ .Values.googleWorkloadIdentity.provider }}
subject_token_type: urn:ietf:params:oauth:token-type:jwt
token_url: https://sts.googleapis.com/v1/token
credential_source: {file: /var/run/secrets/google/token}
{{- with .Values.googleWorkloadIdentity.serviceAccount }}
service_account_impersonation_url: https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{{ . }}:generateAccessToken
{{- end }}
{{- end }}

{{/* The fields that every pod of the chart has. */}}
{{- define "nodeweir.podPlacement" -}}
{{- $fields := dict "enableServiceLinks" false "securityContext" .Values.podSecurityContext -}}
{{- range $field := list "priorityClassName" "dnsPolicy" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" -}}
  {{- with get $.Values $field }}{{ $_ := set $fields $field . }}{{ end -}}
{{- end -}}
{{- toYaml $fields -}}
{{- end }}
