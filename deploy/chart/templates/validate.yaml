{{- /*
A running nodeweir keeps its last good config, so an upgrade with a bad one would succeed, and the
next pod would not start. Only nodeweir can check every value, so it does before Helm changes anything.
*/ -}}
{{- if .Values.validateOnUpgrade }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nodeweir.metadata" (dict "root" . "name" (printf "%s-validate" (include "nodeweir.name" . | trunc 54))) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "nodeweir-validate") .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "nodeweir.io/config" (toYaml .Values.config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- /* Argo CD runs this hook before the first sync too, when the chart's own ServiceAccount does not exist. */}}
      {{- if not .Values.serviceAccount.create }}
      serviceAccountName: {{ include "nodeweir.serviceAccount" . | quote }}
      {{- end }}
      {{- include "nodeweir.podPlacement" . | nindent 6 }}
      containers:
        - name: validate
          image: {{ include "nodeweir.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - validate
            - /etc/nodeweir/config.yaml
            {{- range .Values.poolFlags }}
            - {{ quote . }}
            {{- end }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nodeweir, readOnly: true}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['nodeweir.io/config']"}
{{- end }}
