{{- $claims := dict }}
{{- if eq .Values.database.mode "sqlite" }}{{ $_ := set $claims "-store" .Values.database.persistence }}{{ end }}
{{- if and .Values.workspaces.enabled (eq .Values.runtime "pods") }}{{ $_ := set $claims "-workspaces" .Values.workspaces }}{{ end }}
{{- range $suffix, $claim := $claims }}
{{- if not $claim.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "leasebox.metadata" (list $ $suffix) | nindent 2 }}
  # leasebox never removes data.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ $claim.accessMode | default "ReadWriteOnce" }}]
  resources: {requests: {storage: {{ toJson $claim.size }}}}
  {{- with $claim.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
