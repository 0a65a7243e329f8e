{{- if not .Values.sidecar }}
{{- $pod := dict "root" . "isInit" false "isSidecar" false }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "outbox-relay.name" . | quote }}
  labels: {{- include "outbox-relay.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # A relay that holds an event is unready, and the rollout that mends it must not wait for that one.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {{- include "outbox-relay.podLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "outbox-relay.podLabels" . | fromYaml) .Values.podLabels (include "outbox-relay.labels" . | fromYaml) | toJson }}
      annotations: {{ merge (include "outbox-relay.podAnnotations" . | fromYaml) .Values.podAnnotations | toJson }}
    spec:
      {{- include "outbox-relay.podSpec" $pod | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "outbox-relay.secondsToStop" . }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson .Values.topologySpreadConstraints }}
      {{- else }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "outbox-relay.podLabels" . | nindent 14 }}
      {{- end }}
      containers:
        - {{- include "outbox-relay.container" $pod | nindent 10 }}
          args: [run, --listen, ":9464"]
          ports:
            - {name: relay-metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: relay-metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: relay-metrics}
            timeoutSeconds: 5
{{- if gt (int .Values.replicas) 1 }}
---
# An outage of the destination makes every relay unready, and must not block the draining of a node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "outbox-relay.name" . | quote }}
  labels: {{- include "outbox-relay.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "outbox-relay.podLabels" . | nindent 6 }}
{{- end }}
{{- end }}
