apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "leasebox.metadata" (list . "-class") | nindent 2 }}
data:
  {{- with .Values.sandbox }}
  default.yaml: |
    apiVersion: leasebox.dev/v1alpha1
    kind: SandboxClass
    metadata: {name: default}
    spec:
      image: {{ quote .image }}
      network: {mode: {{ title .network | quote }}}
      resources: {{ toJson .resources }}
      maxLifetimeSeconds: {{ int .maxLifetimeSeconds }}
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      {{- with .runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
  {{- end }}
