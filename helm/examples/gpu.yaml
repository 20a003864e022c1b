# GPUs that scale on lag, vLLM with a trained detector, and kube-prometheus-stack.
kafka:
  bootstrapServers: kafka:9092
modelCache:
  existingClaim: models
assetsClaim: pairsift-assets
score:
  tolerations: &gpu
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
recaption:
  gpus: 0  # It only scores the captions.
  adapter: detectors/cast
vllm:
  enabled: true
  loraAdapters: [detectors/cast]
  apiKeySecret: {name: vllm, key: key}
  tolerations: *gpu
keda:
  enabled: true
serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboard:
  enabled: true
