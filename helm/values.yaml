image:
  repository: ""  # Required. Build the Dockerfile, and push it to your registry.
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

kafka:
  bootstrapServers: ""  # Required.
  topicPrefix: pairsift.
  partitions: 48  # Of a new pipeline, for good. It bounds the workers of a role.
  settings: {}  # librdkafka's, such as sasl.mechanism. Passwords and keys are refused here.
  secretSettings: {}  # The same from Secrets: sasl.password: {name: SECRET, key: KEY}
  caSecret: {}  # {name: SECRET, key: ca.crt}
  certificateSecret: {}  # For mutual TLS: {name: SECRET, certificate: tls.crt, key: tls.key}

model: siglip2-b16
policy: ""  # The first policy, as TOML: --set-file policy=policy.toml. Default: fitted to the feed.
rules: ""  # The first rules on content: match, standard or t2i. Default: standard, or those in `policy`.
allowImages: []  # Prefixes of images by reference, such as s3://crawl/images/.
logFormat: json
metricsPort: 9464

# For every worker and the job, such as an envFrom with the Secret that holds AWS_ACCESS_KEY_ID.
env: []
envFrom: []
volumes: []
volumeMounts: []

serviceAccount:
  name: ""  # An existing one, such as for access to S3. Its token is not mounted.

modelCache:
  existingClaim: ""  # ReadWriteMany. Without it, each pod downloads its models when it starts.
  sizeLimit: 40Gi

# A claim with the cast, prompts and adapters. Re-caption workers and vLLM see it at /assets.
assetsClaim: ""

# Each role also takes args, env, nodeSelector, tolerations, affinity and podAnnotations.
score:
  replicas: 1
  gpus: 1
  resources:
    requests: {cpu: "8", memory: 8Gi}  # Decoding is on the CPU.
    limits: {memory: 16Gi}

route:
  replicas: 2
  storage: {size: 100Gi, className: ""}  # The routers need 0.6 kB between them for each pair, for good.
  resources:
    requests: {cpu: "1", memory: 1Gi}
    limits: {memory: 2Gi}

dedup:  # One pod works, and any others stand by.
  replicas: 1
  storage: {size: 100Gi, className: ""}  # It needs 7 kB for each pair.
  databaseSecret: {}  # {name: SECRET, key: KEY}, with the URL of a PostgreSQL database with pgvector to use instead.
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 8Gi}  # The index needs up to 0.7 kB for each picture.

recaption:
  replicas: 1  # 0 leaves its pairs waiting.
  gpus: 1
  vlm: ""  # A model to load, or its name on the server. Default: by the device.
  vlmUrl: ""  # A server of your own. Default: the one below, if it is enabled.
  apiKeySecret: {}  # {name: SECRET, key: KEY}
  characters: ""  # A path under /assets.
  adapter: ""  # A folder under /assets.
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 24Gi}

stats:
  replicas: 1
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

init:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 6Gi}  # A model that is no preset is loaded for its fingerprint.

vllm:
  enabled: false
  image: vllm/vllm-openai:v0.36.0
  model: Qwen/Qwen3-VL-4B-Instruct
  replicas: 1
  gpus: 1
  maxImages: 16  # One more than the cast's references.
  loraAdapters: []  # Folders under /assets. Each is served under its last part's name.
  apiKeySecret: {}  # {name: SECRET, key: KEY}. The re-caption workers get it too.
  resources:
    requests: {cpu: "4", memory: 16Gi}
    limits: {memory: 32Gi}

keda:
  enabled: false
  # KEDA logs in to Kafka by itself. With SASL or TLS, name a TriggerAuthentication.
  authenticationRef: ""
  score: {min: 1, max: 8, lag: 20000}  # `lag` is the offsets that one worker may be behind.
  recaption: {min: 1, max: 4, lag: 2000}

serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}  # Those that your Prometheus selects by, such as release: kube-prometheus-stack.
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
