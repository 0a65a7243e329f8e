{{/*
For a chart that depends on this one, with `sidecar: true`. Each takes this chart's scope, which is
(index .Subcharts "outbox-relay"). So do "outbox-relay.podLabels" and "outbox-relay.podAnnotations".

A pod is in service only while all its containers are ready, so the relay has no readiness probe, and does not exit on a
fatal error. Its port is not the image's, which OpenTelemetry's exporter takes too.
*/}}

{{/* An item of initContainers. */}}
{{- define "outbox-relay.sidecar" -}}
- {{- include "outbox-relay.container" (dict "root" . "isInit" false "isSidecar" true) | nindent 2 }}
  restartPolicy: Always
  args: [run, --on-fatal, wait, --listen, ":19464"]
  ports:
    - {name: relay-metrics, containerPort: 19464}
  livenessProbe:
    httpGet: {path: /healthz, port: 19464}
    timeoutSeconds: 5
    failureThreshold: 6
{{- end -}}

{{/* Items of volumes. */}}
{{- define "outbox-relay.sidecarVolumes" -}}
{{ include "outbox-relay.volumes" (dict "root" . "isInit" false "isSidecar" true) }}
{{- end -}}
