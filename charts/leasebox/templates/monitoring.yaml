{{- $name := include "leasebox.name" . }}
{{- $own := printf "namespace=%q,service=%q" .Release.Namespace $name }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "leasebox.selector" . | nindent 6 }}
  endpoints: [{port: http, path: /metrics}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: leasebox
      rules:
        - alert: LeaseboxDown
          expr: absent(up{ {{- $own }}} == 1)
          for: 1m
          labels: {severity: critical}
          annotations: {summary: No controller is up. Commands stop as their leases run out.}
        - alert: LeaseboxSandboxesStuck
          expr: max by (state) (leasebox_sandboxes{ {{- $own }},state!~"Running|Starting|NotStarted|Terminating"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: Sandboxes are stuck. `kubectl describe sandboxes` gives the remedy.}
        - alert: LeaseboxReconcileErrors
          expr: sum by (reason) (rate(leasebox_reconcile_errors_total{ {{- $own }}}[5m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations: {summary: Reads or steps of the reconciler keep failing.}
        - alert: LeaseboxSlowStarts
          expr: histogram_quantile(0.9, sum by (le) (rate(leasebox_sandbox_start_duration_seconds_bucket{ {{- $own }}}[10m]))) > 30
          for: 15m
          labels: {severity: warning}
          annotations: {summary: One sandbox in ten takes more than 30 s to start.}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "leasebox.metadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  leasebox.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
