{{- range $purpose, $key := dict "token" "token" "channel" "key" }}
{{- if not (get $.Values $purpose).existingSecret }}
{{- $found := lookup "v1" "Secret" $.Release.Namespace (include "leasebox.secret" (list $ $purpose)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "leasebox.metadata" (list $ (printf "-%s" $purpose)) | nindent 2 }}
data:
  {{ $key }}: {{ dig "data" $key (randAlphaNum 48 | b64enc) $found | quote }}
{{- end }}
{{- end }}
