# A whole pipeline on one machine's CPUs: docker compose up --build
# Then `pairsift submit crawl/` on the host, and Grafana at http://127.0.0.1:3000. All ports are on loopback.
name: pairsift

x-pairsift: &pairsift
  build: .
  environment:
    PAIRSIFT_BOOTSTRAP_SERVERS: kafka:19092
    PAIRSIFT_MODEL: ${PAIRSIFT_MODEL:-siglip2-b16}
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  volumes: [cache:/cache, state:/state]

x-worker: &worker
  <<: *pairsift
  depends_on:
    init: {condition: service_completed_successfully}
  restart: unless-stopped
  stop_grace_period: 90s

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_RETENTION_MINUTES: 2147483647
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, localhost:19092]
      start_period: 2m

  init:
    <<: *pairsift
    command: [init]
    depends_on:
      kafka: {condition: service_healthy}
  score: {<<: *worker, command: [worker, score]}
  route: {<<: *worker, command: [worker, route]}
  recaption: {<<: *worker, command: [worker, recaption]}
  stats: {<<: *worker, command: [worker, stats]}

  prometheus:
    image: prom/prometheus:v3.5.0
    configs:
      - {source: prometheus, target: /etc/prometheus/prometheus.yml}
    volumes: [prometheus:/prometheus, ./helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # As a viewer. There is no other user.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/pairsift.json
    configs:
      - {source: datasource, target: /etc/grafana/provisioning/datasources/pairsift.yaml}
    volumes: [./helm/files/dashboard.json:/dashboards/pairsift.json:ro]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

configs:
  prometheus:
    content: |
      global: {scrape_interval: 15s, evaluation_interval: 15s}
      rule_files: [alerts.yaml]
      scrape_configs:
        - job_name: pairsift
          dns_sd_configs:
            - {names: [score, route, recaption, stats], type: A, port: 9464}
  datasource:
    content: |
      apiVersion: 1
      datasources:
        - {name: Prometheus, type: prometheus, access: proxy, url: "http://prometheus:9090", isDefault: true}

volumes: {kafka: {}, cache: {}, state: {}, prometheus: {}}
