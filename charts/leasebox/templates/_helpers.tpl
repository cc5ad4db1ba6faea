{{- define "leasebox.name" -}}
{{- ternary .Release.Name (printf "%s-leasebox" .Release.Name) (contains "leasebox" .Release.Name) -}}
{{- end }}

{{- define "leasebox.selector" -}}
app.kubernetes.io/name: leasebox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{- /* Takes the root, and a suffix for the name. */}}
{{- define "leasebox.metadata" -}}
{{- $root := first . -}}
name: {{ include "leasebox.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "leasebox.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- /* Takes the root, and "token" or "channel". */}}
{{- define "leasebox.secret" -}}
{{- (get (first .).Values (last .)).existingSecret | default (printf "%s-%s" (include "leasebox.name" (first .)) (last .)) -}}
{{- end }}

{{- define "leasebox.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "leasebox.placement" -}}
imagePullSecrets: [{{ range .Values.imagePullSecrets }}{name: {{ quote . }}}, {{ end }}]
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
enableServiceLinks: false
{{- end }}

{{- define "leasebox.restricted" -}}
runAsUser: 1000
runAsGroup: 1000
runAsNonRoot: true
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- /* Why no two controllers can run at once, if they cannot. */}}
{{- define "leasebox.alone" -}}
{{- if eq .Values.runtime "docker" -}}
one controller serves a Docker engine: set runtime to pods
{{- else if eq .Values.database.mode "sqlite" -}}
SQLite serves one controller: set database.mode to postgres or attached
{{- else if and .Values.workspaces.enabled (ne .Values.workspaces.accessMode "ReadWriteMany") -}}
each replica mounts the workspaces: set workspaces.accessMode to ReadWriteMany, or workspaces.enabled to false
{{- end -}}
{{- end }}
