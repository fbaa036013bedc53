{{- $name := include "hermetic.name" . }}
{{- range $component := list "api" "worker" "operator" }}
{{- $this := list $ $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hermetic.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "hermetic.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ledger-head]
    verbs: [get{{ if eq $component "api" }}, patch{{ end }}]
  {{- if eq $component "operator" }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "hermetic.keysSecret" $ | quote }}, {{ include "hermetic.promotionSecret" $ | quote }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "hermetic.metadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $component }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}-{{ $component }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
