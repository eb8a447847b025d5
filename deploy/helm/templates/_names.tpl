{{- define "pilotlight.tokens" -}}
{{ .Values.tokenSecret | default "pilotlight-token" }}
{{- end }}
