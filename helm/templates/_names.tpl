{{- define "hermetic.name" -}}
{{ contains "hermetic" .Release.Name | ternary .Release.Name (printf "%s-hermetic" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "hermetic.sandboxNamespace" -}}
{{ .Values.sandbox.namespace | default (printf "%s-sandboxes" (.Release.Namespace | trunc 53)) }}
{{- end }}

{{- define "hermetic.keysSecret" -}}
{{ .Values.existingSecrets.keys | default (printf "%s-keys" (include "hermetic.name" .)) }}
{{- end }}

{{- define "hermetic.promotionSecret" -}}
{{ .Values.existingSecrets.promotionKey | default (printf "%s-promotion-key" (include "hermetic.name" .)) }}
{{- end }}

{{- define "hermetic.adminSecret" -}}
{{ .Values.existingSecrets.adminToken | default (printf "%s-admin" (include "hermetic.name" .)) }}
{{- end }}

{{/* These three take (list $ COMPONENT). */}}
{{- define "hermetic.selector" -}}
app.kubernetes.io/name: hermetic
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "hermetic.labels" -}}
{{ include "hermetic.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "hermetic.metadata" -}}
name: {{ include "hermetic.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "hermetic.labels" . | nindent 2 }}
{{- end }}

{{/* A NetworkPolicy peer. Takes (list $ (list COMPONENT...)). */}}
{{- define "hermetic.peer" -}}
namespaceSelector:
  matchLabels:
    kubernetes.io/metadata.name: {{ (first .).Release.Namespace | quote }}
podSelector:
  matchLabels:
    app.kubernetes.io/name: hermetic
    app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
  matchExpressions:
    - {key: app.kubernetes.io/component, operator: In, values: {{ toJson (last .) }}}
{{- end }}
