# For kubectl apply: how KEDA logs in to the Strimzi cluster, to read the lag.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pairsift-keda
data: {sasl: scram_sha512, tls: enable, username: pairsift}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: pairsift
spec:
  configMapTargetRef:
    - {parameter: sasl, name: pairsift-keda, key: sasl}
    - {parameter: tls, name: pairsift-keda, key: tls}
    - {parameter: username, name: pairsift-keda, key: username}
  secretTargetRef:
    - {parameter: password, name: pairsift, key: password}
    - {parameter: ca, name: main-cluster-ca-cert, key: ca.crt}
