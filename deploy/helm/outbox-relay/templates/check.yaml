{{- $pod := dict "root" . "isInit" false "isSidecar" false }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-check" (include "outbox-relay.name" .) | quote }}
  labels: {{ merge dict .Values.podLabels (include "outbox-relay.labels" . | fromYaml) | toJson }}
  annotations: {{ merge (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") .Values.podAnnotations | toJson }}
spec:
  {{- include "outbox-relay.podSpec" $pod | nindent 2 }}
  restartPolicy: Never
  containers:
    - {{- include "outbox-relay.container" $pod | nindent 6 }}
      args: [check]
