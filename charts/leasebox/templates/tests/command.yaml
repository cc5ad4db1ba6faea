apiVersion: v1
kind: Pod
metadata:
  name: {{ include "leasebox.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: leasebox, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "leasebox.placement" . | nindent 2 }}
  containers:
    - name: test
      {{- include "leasebox.image" . | nindent 6 }}
      {{- if eq .Values.database.mode "attached" }}
      # Only the application can start a run.
      args: [health]
      {{- else }}
      args: [run, --, sh, -c, "echo This ran in a sandbox as user $$(id -u)"]
      {{- end }}
      env:
        - {name: SANDBOX_RUNNER_URL, value: "http://{{ include "leasebox.name" . }}:8090"}
        - name: SANDBOX_RUNNER_TOKEN
          valueFrom: {secretKeyRef: {name: {{ include "leasebox.secret" (list . "token") | quote }}, key: token}}
      resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 500m, memory: 128Mi}}
      securityContext:
        {{- include "leasebox.restricted" . | nindent 8 }}
