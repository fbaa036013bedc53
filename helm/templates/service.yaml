apiVersion: v1
kind: Service
metadata: {{- include "hermetic.metadata" (list . "api") | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "hermetic.selector" (list . "api") | nindent 4 }}
  ports: [{name: http, port: {{ .Values.service.port }}, targetPort: http}]
{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "hermetic.metadata" (list . "api") | nindent 2 }}
  annotations: {{ toJson $ingress.annotations }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls: [{hosts: [{{ quote $ingress.host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ quote $ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "hermetic.name" . }}-api
                port: {name: http}
{{- end }}
