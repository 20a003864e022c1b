{{- $name := include "pairsift.name" . }}
{{- range $role := list "score" "route" "dedup" "recaption" "stats" }}
{{- $own := index $.Values $role }}
{{- $hasModel := has $role (list "score" "recaption") }}
{{- $hasState := has $role (list "route" "dedup") }}
{{- $hasAssets := and (eq $role "recaption") (or $.Values.assetsClaim $own.characters $own.adapter) }}
---
apiVersion: apps/v1
kind: {{ $hasState | ternary "StatefulSet" "Deployment" }}
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "pairsift.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (and $hasModel $.Values.keda.enabled $own.replicas) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  {{- if $hasState }}
  serviceName: {{ $name }}-metrics
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ quote $own.storage.size }}}}
        {{- with $own.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else if $own.gpus }}
  # There may be no spare GPU for a new pod while the old one runs. Pairs wait in Kafka meanwhile.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels:
      {{- include "pairsift.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "pairsift.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
        pairsift/worker: "true"
      annotations: {{- toYaml ($own.podAnnotations | default dict) | nindent 8 }}
    spec:
      {{- include "pairsift.pod" (list $ $own) | nindent 6 }}
      terminationGracePeriodSeconds: 90  # For the batch in hand, and its commit.
      containers:
        - name: {{ $role }}
          image: {{ include "pairsift.image" $ }}
          {{- include "pairsift.container" (list $ $own) | nindent 10 }}
          args: {{ concat (list "worker" $role) ($own.args | default list) | toJson }}
          envFrom: {{ toJson $.Values.envFrom }}
          env:
            {{- include "pairsift.env" $ | nindent 12 }}
            - {name: PAIRSIFT_METRICS_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PAIRSIFT_METRICS_PORT, value: {{ quote $.Values.metricsPort }}}
            {{- if ne $role "stats" }}
            # Under the same name, a restarted container ends its former self's transaction at once.
            - {name: PAIRSIFT_WORKER_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- end }}
            {{- if $hasModel }}
            - {name: PAIRSIFT_MODEL, value: {{ quote $.Values.model }}}
            # Named, so that a pod whose GPU is missing fails, and does not crawl along on its CPU.
            - {name: PAIRSIFT_DEVICE, value: {{ empty $own.gpus | ternary "cpu" "cuda" }}}
            {{- end }}
            {{- if or $hasModel (eq $role "route") }}
            # torch, and numpy while a router calibrates, would start a thread for every core of the node.
            - name: OMP_NUM_THREADS
              valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
            {{- end }}
            {{- if $hasState }}
            - {name: PAIRSIFT_STATE_DIR, value: /state}
            {{- end }}
            {{- if and (eq $role "route") $.Values.dedup.replicas }}
            - {name: PAIRSIFT_DEDUP_ELSEWHERE, value: "true"}
            {{- end }}
            {{- with $own.databaseSecret }}
            - {name: PAIRSIFT_DEDUP_DATABASE, valueFrom: {secretKeyRef: {{ toJson . }}}}
            {{- end }}
            {{- if eq $role "recaption" }}
            {{- $usesOwnServer := and $.Values.vllm.enabled (not $own.vlmUrl) }}
            {{- with $usesOwnServer | ternary (printf "http://%s-vllm:8000/v1" $name) $own.vlmUrl }}
            - {name: PAIRSIFT_VLM_URL, value: {{ quote . }}}
            {{- end }}
            {{- with $usesOwnServer | ternary $.Values.vllm.apiKeySecret $own.apiKeySecret }}
            - {name: PAIRSIFT_VLM_API_KEY, valueFrom: {secretKeyRef: {{ toJson . }}}}
            {{- end }}
            {{- with $own.vlm }}
            - {name: PAIRSIFT_VLM, value: {{ quote . }}}
            {{- end }}
            {{- range $setting, $path := pick $own "characters" "adapter" }}
            {{- if $path }}
            - {name: PAIRSIFT_{{ upper $setting }}, value: {{ print "/assets/" $path | quote }}}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- with $own.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $.Values.metricsPort }}}
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 10}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          volumeMounts:
            {{- include "pairsift.mounts" $ | nindent 12 }}
            {{- if $hasState }}
            - {name: state, mountPath: /state}
            {{- end }}
            {{- if $hasAssets }}
            - {name: assets, mountPath: /assets, readOnly: true}
            {{- end }}
      volumes:
        {{- include "pairsift.volumes" $ | nindent 8 }}
        {{- $hasModel | ternary (include "pairsift.cache" $) "- {name: cache, emptyDir: {}}" | nindent 8 }}
        {{- if $hasAssets }}
        {{- include "pairsift.assets" $ | nindent 8 }}
        {{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-metrics
  labels:
    {{- include "pairsift.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "pairsift.selector" . | nindent 4 }}
    pairsift/worker: "true"
  ports:
    - {name: metrics, port: {{ .Values.metricsPort }}, targetPort: metrics}
