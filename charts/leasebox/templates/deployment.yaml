{{- $name := include "leasebox.name" . }}
{{- $pods := eq .Values.runtime "pods" }}
{{- $database := .Values.database }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- if include "leasebox.alone" . }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  selector:
    matchLabels:
      {{- include "leasebox.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "leasebox.selector" . | nindent 8 }}
      annotations:
        leasebox.dev/class-checksum: {{ include (print .Template.BasePath "/class.yaml") . | sha256sum | quote }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "leasebox.placement" . | nindent 6 }}
      terminationGracePeriodSeconds: 15
      {{- if $pods }}
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      {{- end }}
      affinity:
        # Back to the node on which sandboxes hold a volume that only one node can mount.
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {leasebox.dev/release: {{ $name }}, leasebox.dev/pinned: "true"}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "leasebox.selector" . | nindent 14 }}
      containers:
        - name: leasebox
          {{- include "leasebox.image" . | nindent 10 }}
          args: [serve]
          ports: [{name: http, containerPort: 8090}]
          env:
            - {name: SANDBOX_RELEASE, value: {{ $name }}}
            - {name: SANDBOX_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SANDBOX_RUNTIME, value: {{ .Values.runtime }}}
            - {name: SANDBOX_CLASSES, value: /etc/leasebox/default.yaml}
            - {name: SANDBOX_CONTAINER_MAX_CONTAINERS, value: {{ int .Values.sandbox.maxCount | quote }}}
            - name: SANDBOX_RUNNER_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "leasebox.secret" (list . "token") | quote }}, key: token}}
            {{- if $pods }}
            - name: SANDBOX_CHANNEL_KEY
              valueFrom: {secretKeyRef: {name: {{ include "leasebox.secret" (list . "channel") | quote }}, key: key}}
            - {name: SANDBOX_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: SANDBOX_POD_PULL_POLICY, value: {{ .Values.sandbox.pullPolicy }}}
            - {name: SANDBOX_POD_REQUEST_PERCENT, value: {{ quote .Values.sandbox.requestPercent }}}
            {{- else }}
            - {name: SANDBOX_CONTAINER_HOST_DATA_DIR, value: {{ quote .Values.docker.dataDir }}}
            - {name: SANDBOX_CONTAINER_HOST_SKILL_DIR, value: {{ quote .Values.docker.skillDir }}}
            {{- end }}
            {{- if ne $database.mode "sqlite" }}
            - name: {{ ternary "POSTGRES_URL" "SANDBOX_DATABASE_URL" (eq $database.mode "attached") }}
              valueFrom: {secretKeyRef: {name: {{ quote $database.existingSecret }}, key: {{ quote $database.key }}}}
            {{- end }}
            {{- if eq $database.mode "attached" }}
            - {name: SANDBOX_RUNS_TABLE, value: {{ quote $database.table }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          startupProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 120}
          livenessProbe: {httpGet: {path: /livez, port: http}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 3, timeoutSeconds: 5, failureThreshold: 5}
          {{- if not (include "leasebox.alone" .) }}
          # Until the nodes have stopped sending it new connections.
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- if $pods }}
            {{- include "leasebox.restricted" . | nindent 12 }}
            {{- else }}
            # The engine's socket needs root, and directories are made over to the sandboxes' user.
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
            seccompProfile: {type: RuntimeDefault}
            {{- end }}
          volumeMounts:
            - {name: class, mountPath: /etc/leasebox, readOnly: true}
            - {name: store, mountPath: /var/lib/leasebox}
            {{- if or .Values.workspaces.enabled (not $pods) }}
            - {name: workspaces, mountPath: /sandbox-data}
            {{- end }}
            {{- if or .Values.skills.existingClaim (not $pods) }}
            - {name: skills, mountPath: /sandbox-skill-projections, readOnly: true}
            {{- end }}
            {{- if not $pods }}
            - {name: engine, mountPath: /var/run/docker.sock}
            {{- end }}
      volumes:
        - {name: class, configMap: {name: {{ $name }}-class}}
        - name: store
          {{- if eq $database.mode "sqlite" }}
          persistentVolumeClaim: {claimName: {{ $database.persistence.existingClaim | default (printf "%s-store" $name) | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if $pods }}
        {{- if .Values.workspaces.enabled }}
        - name: workspaces
          persistentVolumeClaim: {claimName: {{ .Values.workspaces.existingClaim | default (printf "%s-workspaces" $name) | quote }}}
        {{- end }}
        {{- with .Values.skills.existingClaim }}
        - {name: skills, persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}}
        {{- end }}
        {{- else }}
        - {name: workspaces, hostPath: {path: {{ quote .Values.docker.dataDir }}, type: DirectoryOrCreate}}
        - {name: skills, hostPath: {path: {{ quote .Values.docker.skillDir }}, type: DirectoryOrCreate}}
        - {name: engine, hostPath: {path: {{ quote .Values.docker.socket }}, type: Socket}}
        {{- end }}
