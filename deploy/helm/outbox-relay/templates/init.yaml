{{- if .Values.init.enabled }}
{{- $pod := dict "root" . "isInit" true "isSidecar" false }}
{{- $name := printf "%s-init" (include "outbox-relay.name" .) }}
{{- /* Before the rest, since no relay is ready without it. A Job that fails is kept for its log. */}}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ quote $name }}
  labels: {{- include "outbox-relay.labels" . | nindent 4 }}
  annotations: {{ .Values.init.annotations | default (merge (dict "helm.sh/hook-weight" "9") $hook) | toJson }}
data:
  relay.toml: | {{- include "outbox-relay.toml" $pod | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ quote $name }}
  labels: {{- include "outbox-relay.labels" . | nindent 4 }}
  annotations: {{ .Values.init.annotations | default (merge (dict "helm.sh/hook-weight" "10") $hook) | toJson }}
spec:
  activeDeadlineSeconds: {{ int .Values.init.activeDeadlineSeconds }}
  # Only status 1 may pass by itself.
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {containerName: outbox-relay, operator: In, values: [2, 3]}}
  template:
    metadata:
      labels: {{ merge dict .Values.podLabels (include "outbox-relay.labels" . | fromYaml) | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "outbox-relay.podSpec" $pod | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "outbox-relay.container" $pod | nindent 10 }}
          args: [init]
{{- end }}
