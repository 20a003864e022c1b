{{- $name := include "pairsift.name" . }}
{{- if .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-policy
  labels: {{- include "pairsift.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.toml: {{ quote .Values.policy }}
---
{{- end }}
# Before the workers, since the first router would otherwise bring the model's own policy.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-init
  labels: {{- include "pairsift.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "pairsift.labels" . | nindent 8 }}
        app.kubernetes.io/component: init
    spec:
      {{- include "pairsift.pod" (list $ .Values.init) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: init
          image: {{ include "pairsift.image" . }}
          {{- include "pairsift.container" (list $ .Values.init) | nindent 10 }}
          args: [init, --model, {{ quote .Values.model }}{{ if .Values.policy }}, --policy, /policy/policy.toml{{ end }}{{ with .Values.rules }}, --rules, {{ . }}{{ end }}]
          envFrom: {{ toJson .Values.envFrom }}
          env: {{- include "pairsift.env" . | nindent 12 }}
          volumeMounts:
            {{- include "pairsift.mounts" . | nindent 12 }}
            {{- if .Values.policy }}
            - {name: policy, mountPath: /policy, readOnly: true}
            {{- end }}
      volumes:
        {{- include "pairsift.volumes" . | nindent 8 }}
        {{- include "pairsift.cache" . | nindent 8 }}
        {{- if .Values.policy }}
        - {name: policy, configMap: {name: {{ $name }}-policy}}
        {{- end }}
