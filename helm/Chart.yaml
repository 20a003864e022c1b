apiVersion: v2
name: pairsift
description: A streaming filter for crawled image-text pairs, on Kafka.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
