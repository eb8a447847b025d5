apiVersion: v1
kind: ConfigMap
metadata:
  name: pilotlight
data:
  pilotlight.toml: {{ toToml .Values.config | quote }}
{{- if not .Values.tokenSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "pilotlight-token").data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: pilotlight-token
data:
  {{- range list "token" "metrics-token" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}
