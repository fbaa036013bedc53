{{/* A bundled store's Service, and the policy that keeps all others out. Takes (list $ COMPONENT PORT). */}}
{{- define "hermetic.storeAccess" -}}
{{- $this := initial . -}}
apiVersion: v1
kind: Service
metadata: {{- include "hermetic.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "hermetic.selector" $this | nindent 4 }}
  ports: [{port: {{ last . }}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hermetic.metadata" $this | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "hermetic.selector" $this | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - {{ include "hermetic.peer" (list (first .) (list "api" "worker" "operator")) | indent 10 | trim }}
      ports: [{protocol: TCP, port: {{ last . }}}]
{{- end }}
