{{/* Takes (list $ UID). */}}
{{- define "hermetic.pod" -}}
# A Service named hermetic would otherwise add HERMETIC_* variables, which are not settings.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "hermetic.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "hermetic.container" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "hermetic.confined" . }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "hermetic.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end }}

{{/* The rest take (list $ COMPONENT). All that sets a worker apart from the others is decided here. */}}
{{- define "hermetic.controller" -}}
{{- $ := first . }}
{{- $own := index $.Values (last .) | default dict }}
{{- $worker := eq (last .) "worker" }}
{{- $name := include "hermetic.name" $ }}
{{- $existing := $.Values.existingSecrets }}
{{- include "hermetic.container" $ }}
resources: {{ toJson ($own.resources | default $.Values.api.resources) }}
volumeMounts:
  - {name: home, mountPath: /var/lib/hermetic}
  - {name: keys, mountPath: /var/lib/hermetic/keys, readOnly: true}
  - {name: config, mountPath: /var/lib/hermetic/config.yaml, subPath: config.yaml, readOnly: true}
  - {name: tmp, mountPath: /tmp}
env:
  {{- if $existing.database }}
  {{- include "hermetic.fromSecret" (list "HERMETIC_DATABASE_URL" (ternary $existing.workerDatabase $existing.database $worker) "url") | nindent 2 }}
  {{- else }}
  {{- include "hermetic.fromSecret" (list "DATABASE_PASSWORD" (printf "%s-postgresql%s" $name (ternary "-worker" "" $worker)) "password") | nindent 2 }}
  - name: HERMETIC_DATABASE_URL
    value: postgresql://{{ ternary $.Values.postgresql.workerRole "hermetic" $worker }}:$(DATABASE_PASSWORD)@{{ $name }}-postgresql/hermetic
  {{- end }}
  {{- if $existing.redis }}
  {{- include "hermetic.fromSecret" (list "HERMETIC_REDIS_URL" $existing.redis "url") | nindent 2 }}
  {{- else }}
  {{- include "hermetic.fromSecret" (list "REDIS_PASSWORD" (printf "%s-redis" $name) "password") | nindent 2 }}
  - name: HERMETIC_REDIS_URL
    value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis
  {{- end }}
  {{- include "hermetic.fromSecret" (list "HERMETIC_OPERATIONS__METRICS_TOKEN" ($existing.metricsToken | default (printf "%s-metrics" $name)) "password") | nindent 2 }}
  {{- if eq (last .) "api" }}
  - {name: HERMETIC_WORKER_DATABASE_ROLE, value: {{ quote $.Values.postgresql.workerRole }}}
  {{- include "hermetic.fromSecret" (list "HERMETIC_ADMIN_TOKEN" (include "hermetic.adminSecret" $) "password") | nindent 2 }}
  {{- if not $existing.database }}
  {{- include "hermetic.fromSecret" (list "HERMETIC_WORKER_DATABASE_PASSWORD" (printf "%s-postgresql-worker" $name) "password") | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if eq (last .) "operator" }}
  - name: KEY_SECRETS
    value: {{ $.Release.Namespace }}/{{ include "hermetic.keysSecret" $ }},{{ include "hermetic.promotionSecret" $ }}
  {{- end }}
  {{- with concat $.Values.env ($own.env | default list) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "hermetic.volumes" -}}
{{- $ := first . -}}
volumes:
  - {name: home, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  - name: config
    configMap: {name: {{ include "hermetic.name" $ }}-config}
  - name: keys
    projected:
      defaultMode: 0440
      sources:
        - secret:
            name: {{ include "hermetic.keysSecret" $ | quote }}
            # By name, in case somebody has put the promotion key in this Secret too.
            items:
              {{- range list "root.json" "provenance.pem" "log.pem" "secrets.key" "sandbox-ca.pem" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- if ne (last .) "worker" }}
        - secret:
            name: {{ include "hermetic.promotionSecret" $ | quote }}
            items: [{key: promotion.pem, path: promotion.pem}]
        {{- end }}
{{- end }}
