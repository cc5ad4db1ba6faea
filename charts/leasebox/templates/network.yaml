{{- $name := include "leasebox.name" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "leasebox.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8090}]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ append . (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/instance" $.Release.Name))) | toJson }}
      {{- end }}
    # The listener on which a sandbox shows its isolation: only its own policy may keep it away.
    - ports: [{port: 8091}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "leasebox.metadata" (list . "-inbound") | nindent 2 }}
spec:
  podSelector: {matchLabels: {leasebox.dev/release: {{ $name }}}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 61090}]
      from:
        - podSelector:
            matchLabels:
              {{- include "leasebox.selector" . | nindent 14 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "leasebox.metadata" (list . "-offline") | nindent 2 }}
  # Pods outlast an uninstall by a moment, and must not get a network in it.
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchLabels: {leasebox.dev/release: {{ $name }}}
    matchExpressions: [{key: leasebox.dev/network, operator: NotIn, values: [bridge]}]
  policyTypes: [Egress]
