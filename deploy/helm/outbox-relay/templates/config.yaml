apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "outbox-relay.name" . | quote }}
  labels: {{- include "outbox-relay.labels" . | nindent 4 }}
data:
  relay.toml: | {{- include "outbox-relay.toml" (dict "root" . "isInit" false) | nindent 4 }}
