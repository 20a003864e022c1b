{{- define "pairsift.name" -}}
{{ ternary .Release.Name (printf "%s-pairsift" .Release.Name) (contains "pairsift" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "pairsift.selector" -}}
app.kubernetes.io/name: pairsift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pairsift.labels" -}}
{{ include "pairsift.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* These take a list: the root, and a role's values. */}}
{{- define "pairsift.pod" -}}
{{- $ := index . 0 }}{{ $own := index . 1 -}}
automountServiceAccountToken: false
# A Service named pairsift would otherwise set PAIRSIFT_PORT.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $.Values.serviceAccount.name }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with pick $own "nodeSelector" "tolerations" "affinity" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "pairsift.container" -}}
{{- $ := index . 0 }}{{ $own := index . 1 -}}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- $resources := deepCopy $own.resources }}
{{- if $own.gpus }}{{ $_ := set $resources.limits "nvidia.com/gpu" $own.gpus }}{{ end }}
resources: {{- toYaml $resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "pairsift.image" -}}
{{- $repository := required "Set image.repository to where you pushed the image." .Values.image.repository -}}
{{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* Nothing but /cache, /tmp and /state can be written to, and libraries look under HOME. */}}
{{- define "pairsift.home" -}}
- {name: HOME, value: /cache}
- {name: USER, value: pairsift}
- {name: HF_HOME, value: /cache/huggingface}
{{- end }}

{{- define "pairsift.variable" -}}
PAIRSIFT_KAFKA_{{ . | replace "_" "__" | replace "." "_" | upper }}
{{- end }}

{{- define "pairsift.env" -}}
{{- $kafka := .Values.kafka -}}
{{ include "pairsift.home" . }}
- name: PAIRSIFT_BOOTSTRAP_SERVERS
  value: {{ required "Set kafka.bootstrapServers." $kafka.bootstrapServers | quote }}
- {name: PAIRSIFT_TOPIC_PREFIX, value: {{ quote $kafka.topicPrefix }}}
- {name: PAIRSIFT_PARTITIONS, value: {{ quote $kafka.partitions }}}
- {name: PAIRSIFT_LOG_FORMAT, value: {{ .Values.logFormat }}}
{{- range $name, $value := $kafka.settings }}
- name: {{ include "pairsift.variable" $name }}
  value: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
{{- end }}
{{- range $name, $secret := $kafka.secretSettings }}
- {name: {{ include "pairsift.variable" $name }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
{{- end }}
{{- with $kafka.caSecret }}
- {name: PAIRSIFT_KAFKA_SSL_CA_LOCATION, value: {{ print "/secrets/ca/" .key | quote }}}
{{- end }}
{{- with $kafka.certificateSecret }}
- {name: PAIRSIFT_KAFKA_SSL_CERTIFICATE_LOCATION, value: {{ print "/secrets/client/" .certificate | quote }}}
- {name: PAIRSIFT_KAFKA_SSL_KEY_LOCATION, value: {{ print "/secrets/client/" .key | quote }}}
{{- end }}
{{- with .Values.allowImages }}
- {name: PAIRSIFT_ALLOW_IMAGES, value: {{ join " " . | quote }}}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "pairsift.cache" -}}
{{- if .Values.modelCache.existingClaim -}}
- {name: cache, persistentVolumeClaim: {claimName: {{ quote .Values.modelCache.existingClaim }}}}
{{- else -}}
- {name: cache, emptyDir: {sizeLimit: {{ quote .Values.modelCache.sizeLimit }}}}
{{- end }}
{{- end }}

{{- define "pairsift.assets" -}}
{{- $claim := required "A cast or an adapter needs assetsClaim." .Values.assetsClaim -}}
- {name: assets, persistentVolumeClaim: {claimName: {{ quote $claim }}, readOnly: true}}
{{- end }}

{{- define "pairsift.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- with .Values.kafka.caSecret }}
- {name: kafka-ca, secret: {secretName: {{ quote .name }}}}
{{- end }}
{{- with .Values.kafka.certificateSecret }}
- {name: kafka-client, secret: {secretName: {{ quote .name }}, defaultMode: 288}}
{{- end }}
{{- with .Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "pairsift.mounts" -}}
- {name: tmp, mountPath: /tmp}
- {name: cache, mountPath: /cache}
{{- if .Values.kafka.caSecret }}
- {name: kafka-ca, mountPath: /secrets/ca, readOnly: true}
{{- end }}
{{- if .Values.kafka.certificateSecret }}
- {name: kafka-client, mountPath: /secrets/client, readOnly: true}
{{- end }}
{{- with .Values.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}
