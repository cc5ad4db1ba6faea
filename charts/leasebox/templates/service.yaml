apiVersion: v1
kind: Service
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
  # For kubectl-leasebox.
  annotations: {leasebox.dev/token-secret: {{ include "leasebox.secret" (list . "token") | quote }}}
spec:
  selector:
    {{- include "leasebox.selector" . | nindent 4 }}
  ports: [{name: http, port: 8090, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
spec:
  # Sandboxes outlive a controller, so even a lone one need not hold up a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "leasebox.selector" . | nindent 6 }}
