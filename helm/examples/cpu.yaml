# No GPU: the smallest scorer, and SmolVLM in the re-caption worker.
kafka:
  bootstrapServers: kafka:9092
  partitions: 12
model: clip-b32
score:
  replicas: 2
  gpus: 0
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 6Gi}
recaption:
  gpus: 0
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 8Gi}
route:
  replicas: 1
  storage: {size: 10Gi}
dedup:
  storage: {size: 20Gi}
