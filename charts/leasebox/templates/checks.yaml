{{- $database := .Values.database }}
{{- if and (gt (int .Values.replicaCount) 1) (include "leasebox.alone" .) }}
  {{- fail (printf "replicaCount is %v, but %s" .Values.replicaCount (include "leasebox.alone" .)) }}
{{- end }}
{{- if and (ne $database.mode "sqlite") (not $database.existingSecret) }}
  {{- fail (printf "database.mode is %s, so database.existingSecret must name the Secret that holds its URL" $database.mode) }}
{{- end }}
{{- if and (eq $database.mode "sqlite") $database.existingSecret }}
  {{- fail "database.existingSecret is set, but SQLite would not use it: set database.mode to postgres or attached" }}
{{- end }}
{{- if and (eq $database.mode "attached") .Values.workspaces.enabled (eq .Values.runtime "pods") (not .Values.workspaces.existingClaim) }}
  {{- fail "database.mode is attached, so workdirs are the application's: set workspaces.existingClaim, or workspaces.enabled to false" }}
{{- end }}
{{- with $database.persistence.existingClaim }}
  {{- if has . (list $.Values.workspaces.existingClaim $.Values.skills.existingClaim) }}
    {{- fail "database.persistence.existingClaim must be a claim that no sandbox mounts" }}
  {{- end }}
{{- end }}
{{- if and .Values.workspaces.existingClaim (eq .Values.workspaces.existingClaim .Values.skills.existingClaim) }}
  {{- fail "skills.existingClaim must differ from workspaces.existingClaim, which commands write to" }}
{{- end }}
{{- if eq .Values.runtime "docker" }}
  {{- if not .Values.nodeSelector }}
    {{- fail "runtime is docker, so nodeSelector must pick the one node whose engine and directories to use" }}
  {{- end }}
  {{- if or .Values.workspaces.existingClaim .Values.skills.existingClaim }}
    {{- fail "runtime is docker, and Docker cannot mount a volume claim: use docker.dataDir and docker.skillDir" }}
  {{- end }}
{{- else if .Values.sandbox.resources.pids }}
  {{- fail "sandbox.resources.pids cannot be set on a Pod: its limit is the kubelet's podPidsLimit" }}
{{- end }}
{{- if gt (len (include "leasebox.name" .)) 52 }}
  {{- fail "the release's name is too long: with -leasebox it may have 52 characters" }}
{{- end }}
