{{- $name := include "pairsift.name" . }}
{{- $kafka := .Values.kafka }}
{{- $isSecured := or $kafka.caSecret $kafka.certificateSecret $kafka.secretSettings (index $kafka.settings "security.protocol") }}
{{- if and .Values.keda.enabled $isSecured (not .Values.keda.authenticationRef) }}
{{- fail "KEDA logs in to Kafka by itself. Name a TriggerAuthentication in keda.authenticationRef." }}
{{- end }}
{{- range $role, $topic := dict "score" "raw" "recaption" "recaption" }}
{{- if and $.Values.keda.enabled (index $.Values $role).replicas }}
{{- $own := index $.Values.keda $role }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "pairsift.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}-{{ $role }}}
  minReplicaCount: {{ $own.min }}
  maxReplicaCount: {{ $own.max }}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ quote $.Values.kafka.bootstrapServers }}
        topic: {{ print $.Values.kafka.topicPrefix $topic | quote }}
        consumerGroup: {{ print $.Values.kafka.topicPrefix $role | quote }}
        lagThreshold: {{ int64 $own.lag | quote }}
        offsetResetPolicy: earliest
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
