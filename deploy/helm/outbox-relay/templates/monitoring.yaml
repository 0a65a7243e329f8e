{{- $name := include "outbox-relay.name" . }}
{{- $labels := include "outbox-relay.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ quote $name }}
  labels: {{ merge dict .Values.podMonitor.labels $labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "outbox-relay.podLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: relay-metrics}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  labels: {{ merge dict .Values.prometheusRule.labels $labels | toJson }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" $name | quote }}
  labels: {{ merge dict .Values.dashboard.labels $labels | toJson }}
data:
  outbox-relay.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
