apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodeweir.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # An upgrade that cannot reach its pools never gets ready, and the old pod goes on scaling.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "nodeweir.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "nodeweir.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- if .Values.googleWorkloadIdentity.provider }}
        # This is not a secret. It is read only at startup, so it is an annotation: a change restarts the pod.
        nodeweir.io/google-credentials: {{ include "nodeweir.googleCredentials" . | fromYaml | toJson | quote }}
        {{- end }}
        {{- with mergeOverwrite (include "autoscaler.evictionAnnotations" . | fromYaml) .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "nodeweir.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      {{- include "nodeweir.podPlacement" . | nindent 6 }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nodeweir.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      initContainers:
        # A native sidecar: it starts before the autoscaler, and stops after it.
        - name: nodeweir
          restartPolicy: Always
          image: {{ include "nodeweir.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/nodeweir/config.yaml
            - --namespace={{ .Release.Namespace }}
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.expanderOnly }}
            - --expander-only
            {{- end }}
            {{- range .Values.poolFlags }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with include "nodeweir.goMemLimit" . }}
            - {name: GOMEMLIMIT, value: {{ . }}}
            {{- end }}
            {{- include "nodeweir.cloudEnv" . | indent 12 }}
          ports:
            - {name: nodeweir, containerPort: 8086}
          startupProbe:
            {{- if .Values.expanderOnly }}
            # The autoscaler needs only the certificate, and must not wait for a guard that cannot read the cloud.
            httpGet: {path: /healthz, port: 8086}
            {{- else }}
            # The autoscaler exits without its cloud config, which is written once the pools are known.
            httpGet: {path: /readyz, port: 8086}
            {{- end }}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: 8086}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8086}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /var/run/nodeweir}
            - {name: config, mountPath: /etc/nodeweir, readOnly: true}
            {{- include "nodeweir.cloudMounts" . | indent 12 }}
      containers:
        - name: cluster-autoscaler
          image: {{ include "autoscaler.image" . | quote }}
          imagePullPolicy: {{ .Values.autoscaler.image.pullPolicy }}
          command: [/cluster-autoscaler]
          args:
            {{- include "autoscaler.args" . | nindent 12 }}
          env:
            {{- if .Values.expanderOnly }}
            {{- include "nodeweir.cloudEnv" . | indent 12 }}
            {{- end }}
            {{- with .Values.autoscaler.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: autoscaler, containerPort: 8085}
          livenessProbe:
            httpGet: {path: /health-check, port: 8085}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.autoscaler.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /var/run/nodeweir, readOnly: true}
            {{- if .Values.expanderOnly }}
            {{- include "nodeweir.cloudMounts" . | indent 12 }}
            {{- end }}
      volumes:
        # This holds the sockets and certificates. They are created at run time, so that every render is the same.
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        - name: config
          configMap:
            name: {{ include "nodeweir.name" . }}-config
        {{- with .Values.googleWorkloadIdentity.provider }}
        - name: google
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: "https://iam.googleapis.com/{{ . }}", expirationSeconds: 3600}
              - downwardAPI:
                  items:
                    - path: credentials.json
                      fieldRef: {fieldPath: "metadata.annotations['nodeweir.io/google-credentials']"}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
