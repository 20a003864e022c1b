# For kubectl apply: a user with all the ACLs that pairsift needs. Strimzi puts its password in the Secret pairsift.
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: pairsift
  labels:
    strimzi.io/cluster: main
spec:
  authentication:
    type: scram-sha-512
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: pairsift., patternType: prefix}
        operations: [Create, Read, Write, DescribeConfigs]
      - resource: {type: group, name: pairsift., patternType: prefix}
        operations: [Read]
      - resource: {type: transactionalId, name: pairsift., patternType: prefix}
        operations: [Write]
