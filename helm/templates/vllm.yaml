{{- if .Values.vllm.enabled }}
{{- $name := printf "%s-vllm" (include "pairsift.name" .) }}
{{- $own := .Values.vllm }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "pairsift.labels" . | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  progressDeadlineSeconds: 3600
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector:
    matchLabels:
      {{- include "pairsift.selector" . | nindent 6 }}
      app.kubernetes.io/component: vllm
  template:
    metadata:
      labels:
        {{- include "pairsift.labels" . | nindent 8 }}
        app.kubernetes.io/component: vllm
      annotations: {{- toYaml ($own.podAnnotations | default dict) | nindent 8 }}
    spec:
      {{- include "pairsift.pod" (list $ $own) | nindent 6 }}
      containers:
        - name: vllm
          image: {{ quote $own.image }}
          {{- include "pairsift.container" (list $ $own) | nindent 10 }}
          command: [vllm, serve]
          args:
            - {{ quote $own.model }}
            - --port=8000
            - --max-model-len=16384
            - --tensor-parallel-size={{ $own.gpus }}
            - '--limit-mm-per-prompt={"image": {{ $own.maxImages }}}'
            - '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}'
            - --allowed-media-domains=none.invalid  # Pictures come inline. It is to fetch none.
            {{- with $own.loraAdapters }}
            - --enable-lora
            - --lora-modules
            {{- range . }}
            - {{ printf "%s=/assets/%s" (base .) . | quote }}
            {{- end }}
            {{- end }}
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "pairsift.home" . | nindent 12 }}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            {{- with $own.apiKeySecret }}
            - {name: VLLM_API_KEY, valueFrom: {secretKeyRef: {{ toJson . }}}}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 10, failureThreshold: 360}
          livenessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            - {name: cache, mountPath: /cache}
            {{- if $own.loraAdapters }}
            - {name: assets, mountPath: /assets, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 4Gi}}
        {{- include "pairsift.cache" . | nindent 8 }}
        {{- if $own.loraAdapters }}
        {{- include "pairsift.assets" . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "pairsift.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "pairsift.selector" . | nindent 4 }}
    app.kubernetes.io/component: vllm
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# It may have no key, so only the re-caption workers reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "pairsift.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pairsift.selector" . | nindent 6 }}
      app.kubernetes.io/component: vllm
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "pairsift.selector" . | nindent 14 }}
              app.kubernetes.io/component: recaption
{{- end }}
