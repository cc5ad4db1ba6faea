{{- $name := include "leasebox.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
---
# It may do nothing. It owns the sandboxes, their reports and the Lease, which go when it goes.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "leasebox.metadata" (list . "-sandbox") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [{{ $name }}-sandbox], verbs: [get]}
  {{- if eq .Values.runtime "pods" }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: {{ list (.Values.workspaces.existingClaim | default (printf "%s-workspaces" $name)) .Values.skills.existingClaim | compact | toJson }}
    verbs: [get]
  {{- end }}
  - {apiGroups: [leasebox.dev], resources: [sandboxes], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [leasebox.dev], resources: [sandboxes/status], verbs: [update]}
  - {apiGroups: [leasebox.dev], resources: [sandboxclasses], verbs: [list, watch]}
  - {apiGroups: [leasebox.dev], resources: [sandboxclasses/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "leasebox.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}]
