# A Strimzi cluster named main, in the same namespace, with SCRAM on its TLS listener.
# Apply strimzi-user.yaml first, and pass this after cpu.yaml or gpu.yaml.
kafka:
  bootstrapServers: main-kafka-bootstrap:9093
  settings:
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: pairsift
  secretSettings:
    sasl.password: {name: pairsift, key: password}
  caSecret: {name: main-cluster-ca-cert, key: ca.crt}
keda:
  authenticationRef: pairsift  # From strimzi-keda.yaml, if KEDA is enabled.
