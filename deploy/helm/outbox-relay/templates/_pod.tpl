{{/* What all the chart's pods share. Those that take a dict get `root`, `isInit` and `isSidecar`. */}}

{{- define "outbox-relay.name" -}}
{{- $name := .Chart.Name | lower | replace "_" "-" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "outbox-relay.labels" -}}
app.kubernetes.io/name: outbox-relay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Only the pods that run a relay have it. */}}
{{- define "outbox-relay.podLabels" -}}
outbox-relay/name: {{ include "outbox-relay.name" . | quote }}
{{- end -}}

{{/* So that a change of the settings replaces the pods. */}}
{{- define "outbox-relay.podAnnotations" -}}
checksum/{{ include "outbox-relay.name" . }}: {{ include "outbox-relay.toml" (dict "root" . "isInit" false) | sha256sum | quote }}
{{- end -}}

{{/* All of a container but its arguments, ports and probes. Nothing that a sidecar lacks may keep its pod from starting. */}}
{{- define "outbox-relay.container" -}}
{{- $values := .root.Values -}}
{{- $name := include "outbox-relay.name" .root -}}
{{- $settings := include "outbox-relay.settings" . | fromJson -}}
{{- $paths := dict -}}
{{- range $file := keys $settings.files | sortAlpha -}}
  {{- $parts := splitList "." $file -}}
  {{- $value := append (rest $parts) (printf "/etc/outbox-relay/%s" $file) | join "=" -}}
  {{- $_ := set $paths (first $parts) (append (get $paths (first $parts) | default list) $value) -}}
{{- end -}}
name: outbox-relay
{{- $version := ternary (printf "@%s" $values.image.digest) (printf ":%s" ($values.image.tag | default .root.Chart.AppVersion)) (not (empty $values.image.digest)) }}
image: {{ print (required "image.repository is not set; say where you have pushed the image" $values.image.repository) $version | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
env:
  - {name: OUTBOX_RELAY_CONFIG, value: /etc/outbox-relay/relay.toml}
  {{- if not (hasKey $settings.config "log_format") }}
  - {name: OUTBOX_RELAY_LOG_FORMAT, value: json}
  {{- end }}
  {{- range $setting, $value := $paths }}
  - {name: OUTBOX_RELAY_{{ upper $setting }}, value: {{ join "," $value | quote }}}
  {{- end }}
  {{- range $setting, $secret := $settings.variables }}
  - name: OUTBOX_RELAY_{{ upper $setting }}
    valueFrom:
      secretKeyRef: {name: {{ quote $secret.existingSecret }}, key: {{ quote $secret.key }}, optional: {{ $.isSidecar }}}
  {{- end }}
  {{- range $values.env }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: {{ $name | quote }}, mountPath: /etc/outbox-relay, readOnly: true}
  {{- range $values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
resources: {{ toJson $values.resources }}
securityContext:
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "outbox-relay.volumes" -}}
{{- $name := include "outbox-relay.name" .root -}}
- name: {{ $name | quote }}
  projected:
    defaultMode: 292 # 0444, since the files belong to root
    sources:
      - configMap: {name: {{ print $name (ternary "-init" "" .isInit) | quote }}, optional: {{ .isSidecar }}}
      {{- range $file, $secret := (include "outbox-relay.settings" . | fromJson).files }}
      - secret:
          name: {{ quote $secret.existingSecret }}
          items: [{key: {{ quote $secret.key }}, path: {{ quote $file }}}]
          optional: {{ $.isSidecar }}
      {{- end }}
{{- range .root.Values.volumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{/* All of a pod's spec but its containers. */}}
{{- define "outbox-relay.podSpec" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $field, $value := pick .root.Values "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
volumes: {{- include "outbox-relay.volumes" . | nindent 2 }}
{{- end -}}
